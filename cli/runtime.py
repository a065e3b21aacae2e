"""The options of every command that runs a model, and the process set-up that follows."""

import argparse
import gc
import os
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from ..models.allocator import keep_freed_memory
from .cgroups import cpu_limit

if TYPE_CHECKING:
    from ..models import Model

_MOST_THREADS = 1024


def positive(text: str) -> int:
    """An argparse type: a whole number from 1 up."""
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def _thread_count(text: str) -> int:
    if (count := positive(text)) > _MOST_THREADS:
        raise argparse.ArgumentTypeError(f"expected at most {_MOST_THREADS} threads, not {count}")
    return count


def add_threads_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads",
        type=_thread_count,
        help="CPU threads (default: one a core, within a container's limit)",
    )


def add_runtime_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--engine", default="torchscript", choices=["torchscript", "onnx"])
    parser.add_argument(
        "--precision", default="fp32", choices=["fp32", "half"], help="half is for GPUs"
    )
    add_threads_argument(parser)


@cache
def import_libraries() -> None:
    """Import PyTorch and the rest, out of the garbage collector's sight.

    It would search their many objects again and again, as they are made and as Python exits.
    """
    gc.disable()
    try:
        import_module("..models.catalog", __package__)
    finally:
        gc.freeze()
        gc.enable()


def share_cores() -> None:
    """For a command that is often run several at once. Call it before PyTorch is imported.

    By default a waiting OpenMP thread spins for milliseconds, on a core that its mate may need.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def set_up_process(threads: int | None) -> None:
    """Settings that are a program's to make, and so not the Python API's. Call it first."""
    import_libraries()
    import torch

    keep_freed_memory()
    # PyTorch counts the host's cores. Threads past a container's limit get the process paused.
    if not threads and (limit := cpu_limit()):
        threads = min(torch.get_num_threads(), max(1, int(limit)))
    if threads:
        torch.set_num_threads(threads)


def load_model(name: str, args: argparse.Namespace) -> "Model":
    from ..models import load
    from .compiling import announce_compiling

    announce_compiling()
    return load(name, device=args.device, engine=args.engine, precision=args.precision)
