"""Makes this process a driver of a cluster that is running."""

import logging
import signal
import socket
from typing import Any
from urllib.parse import urlsplit

from ...geometry import InputError
from ...models.device import DeviceError, first_line
from .library import ray

_log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10


def join(address: str) -> None:
    """Call this on the main thread, before the server sets its signal handlers."""
    if address != "auto":
        _check_reachable(address)
    for name in ("ray", "ray.serve"):  # into the server's own log
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.ERROR)  # Its router warns of a busy replica many times a second.
    # It prints the cluster's notices, such as of a dead node, and has no setting for that.
    ray._private.worker.print_to_stdstream = _log_notice
    on_stop = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, configure_logging=False, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise DeviceError(f"cannot join Ray at {address}: {first_line(error)}") from None
    finally:
        signal.signal(signal.SIGTERM, on_stop)


def _log_notice(notice: dict[str, Any], ignore_prefix: bool) -> None:
    _log.warning("Ray: %s", " ".join(notice["lines"]))


def _check_reachable(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise InputError(
            "bad_parameter", f"--ray takes the head node's HOST:PORT, or auto; not {address!r}"
        )
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise DeviceError(f"cannot reach Ray at {address}: {error}") from None
