"""Serve models over HTTP."""

import argparse
import math
import multiprocessing
import os
import re
import signal
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..server.keys import KEYS_VARIABLE, read_keys
from ..server.listener import is_loopback, listen
from ..server.settings import Settings
from .cgroups import memory_limit
from .runtime import add_runtime_arguments, positive, set_up_process

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}


def _size(text: str) -> int:
    found = re.fullmatch(r"(\d+) ?([kmg]i?|)b?", text.strip().lower())
    if not found or not int(found[1]):
        raise argparse.ArgumentTypeError(f"expected a size such as 500000 or 64MiB, not {text!r}")
    return int(found[1]) * _UNITS[found[2]]


def _delay(text: str) -> float:
    return 0 if re.fullmatch(r"0+\.?0*", text.strip()) else _seconds(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text.strip()) or not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected seconds above 0, not {text!r}")
    return float(text)


def _port(text: str) -> int:
    if not text.strip().isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)


def _list(text: str) -> list[str]:
    return [item.strip().lower() for item in text.split(",") if item.strip()]


def _origins(text: str) -> list[str]:
    origins = [origin.removesuffix("/") for origin in _list(text)]
    for origin in origins:
        if not re.fullmatch(r"\*|[a-z][\w+.-]*://[^/?#*\s]+", origin):
            raise argparse.ArgumentTypeError(
                f"expected origins such as https://example.org:8443, not {origin!r}"
            )
    # A browser leaves the usual port out.
    return [re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", each) for each in origins]


def _prefix(text: str) -> str:
    if not re.fullmatch(r"(/[\w.~-]+)*/?", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"expected a path such as /pointserve, not {text!r}")
    return text.removesuffix("/")


def _keyless(text: str) -> bool:
    """The variable may give where a container's port is published: only loopback means yes."""
    return text.lower() in ("1", "true", "yes") or is_loopback(re.sub(r":\d+$", "", text))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each option is also a variable: POINTSERVE_MAX_BYTES for --max-bytes, and so on. "
        "POINTSERVE_MODELS lists models with commas between them."
    )

    def option(flag: str, help: str, **details: Any) -> None:
        default = getattr(Settings, flag[2:].replace("-", "_"))
        if default not in (None, "", ()):
            shown = f"{default >> 20}MiB" if details.get("type") is _size else default
            help += f" (default: {shown})"
        parser.add_argument(flag, default=default, help=help, **details)

    parser.add_argument(
        "models",
        metavar="MODEL",
        nargs="*",
        default=(),
        help="a bundled model's name, or a model folder (default: the bundled models)",
    )
    count = {"type": positive, "metavar": "N"}
    size = {"type": _size, "metavar": "SIZE"}
    seconds = {"type": _seconds, "metavar": "SECONDS"}
    option("--models-dir", "a folder of model folders to serve too", type=Path, metavar="DIR")
    option("--models-poll", "how often that folder is looked at for changes", **seconds)
    option("--host", "the address to listen on")
    option("--port", "the port, or 0 for any free one", type=_port)
    option("--root-path", "the prefix under which a proxy serves it", type=_prefix, metavar="PATH")
    keys = f"API keys, one a line; or list them in {KEYS_VARIABLE}"
    option("--api-keys-file", keys, type=Path, metavar="FILE")
    keyless = "listen beyond loopback with no API key"
    parser.add_argument("--allow-keyless", action="store_true", help=keyless).type = _keyless
    names = "the names that a keyless server answers to, besides localhost"
    option("--allowed-hosts", names, type=_list, metavar="NAME,...")
    origins = "the origins whose web pages may call it (default: none)"
    option("--cors-origins", origins, type=_origins, metavar="ORIGIN,...")
    add_runtime_arguments(parser)
    option(
        "--workers", "the most turns on the CPU at once (default: one a thread, up to 8)", **count
    )
    option("--batch-points", "the points in a batch (default: 8192; 131072 on a GPU)", **count)
    option("--max-bytes", "the largest file, after decompression", **size)
    option("--max-points", "the most points in a file", **count)
    option("--max-requests", "requests in flight, past which the reply is 429", **count)
    option("--max-buffered-bytes", "uploads held at once, past which the reply is 429", **size)
    option("--max-buffered-points", "the same for the points of those files", **count)
    option("--max-memory", "what it stays within (default: the container's limit)", **size)
    option("--client-timeout", "how long a client may stall, sending or reading", **seconds)
    option("--request-timeout", "from the end of an upload to its result", **seconds)
    option("--keep-alive", "how long an idle connection is kept", **seconds)
    delay = "how long a stop goes on serving, with /readyz failing"
    option("--shutdown-delay", delay, type=_delay, metavar="SECONDS")
    option("--shutdown-timeout", "how long a stop waits for requests in flight", **seconds)
    option("--data-dir", "where jobs are kept (default: the user's)", type=Path, metavar="DIR")
    option("--max-job-bytes", "the largest file of a job, after decompression", **size)
    option("--max-job-points", "the most points in a job's file", **count)
    option("--max-job-disk", "jobs' uploads and results, past which the reply is 507", **size)
    option("--max-jobs", "unfinished jobs, past which the reply is 429", **count)
    option("--job-workers", "jobs that run at once", **count)
    option("--job-retention", "how long a finished job and its result are kept", **seconds)
    option("--job-deaths", "the server's deaths at one step of a job that fail it", **count)
    option("--ray", "run the networks on this Ray cluster: HOST:PORT or auto", metavar="ADDRESS")
    option("--ray-cpus", "the CPUs of each Ray replica (default: 4, or as nodes allow)", **count)
    option("--ray-min-replicas", "the fewest Ray replicas", **count)
    option("--ray-max-replicas", "the most Ray replicas (default: as many as fit)", **count)
    option("--log-format", "auto is text on a terminal", choices=["auto", "json", "text"])
    option("--log-level", "the least that is logged", choices=["debug", "info", "warning", "error"])


def run(args: argparse.Namespace) -> int:
    from ..server.logs import set_up_logging

    args.max_memory = args.max_memory or memory_limit()
    settings = Settings(**{field.name: getattr(args, field.name) for field in fields(Settings)})
    # Until the server takes over there is nothing to finish, and as a container's first process
    # this one would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    # We start no such processes. Under the default, Numba takes a named semaphore, which another
    # process watches, and reports in our log as leaked after an exit like that one.
    multiprocessing.set_start_method("spawn", force=True)
    set_up_logging(settings.log_format, settings.log_level)
    keys = read_keys(settings.api_keys_file)
    guarded = bool(keys) or settings.allow_keyless
    with listen(settings.host, settings.port, beyond_loopback=guarded) as listener:
        set_up_process(args.threads)
        from ..server.lifecycle import serve

        serve(settings, listener, keys)
    return 0
