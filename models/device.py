"""Chooses where a model runs, and keeps watch over the GPU."""

import logging
import os
import re
import warnings
from functools import cache
from pathlib import Path

import torch

from ..geometry.errors import InputError

_log = logging.getLogger(__name__)

_OLDEST = (7, 5)  # CUDA 13 compiles for nothing older.
_DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1"))


class DeviceError(RuntimeError):
    """A GPU that is missing, unusable or wrong in its results. The message fits on one line."""


def choose_device(name: str) -> torch.device:
    """The device for `auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` ever settles for the CPU."""
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"auto|cuda(?::([0-9]{1,4}))?", name)):
        raise InputError("bad_parameter", f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    index = None if match[1] is None else int(match[1])
    obstacle = _obstacle(index)
    if obstacle is None:
        return torch.device("cuda", torch.cuda.current_device() if index is None else index)
    if name != "auto":
        raise DeviceError(f"cannot use the device {name}: {obstacle}")
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not hidden and any(path.exists() for path in _DRIVER_FILES):
        _warn_once(f"Running on the CPU, although this host has an NVIDIA driver: {obstacle}")
    return torch.device("cpu")


@cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)


def _obstacle(index: int | None) -> str | None:
    """Why a GPU (None: PyTorch's current one) cannot be used."""
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} was built without CUDA; install PyPI's build for Linux"
    try:
        with warnings.catch_warnings(action="ignore"):  # They say what we are about to say.
            torch.cuda.init()
    except RuntimeError as error:
        return f"PyTorch cannot start CUDA {torch.version.cuda}: {first_line(error)}"
    if (index or 0) >= (count := torch.cuda.device_count()):
        return f"the GPUs are numbered from 0, and this process sees {count}"
    if (capability := torch.cuda.get_device_capability(index)) < _OLDEST:
        name = torch.cuda.get_device_name(index)
        return "{} has compute capability {}.{}, below {}.{}".format(name, *capability, *_OLDEST)
    return None


def first_line(error: BaseException) -> str:
    """An error's gist. TorchScript puts a traceback before it, and CUDA puts advice after it."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    if "TorchScript interpreter" in lines[0]:
        lines = [line for line in lines if re.match(r"\w+Error: ", line)] or lines
    return lines[0]


def is_out_of_memory(error: Exception) -> bool:
    """TorchScript turns every exception into a RuntimeError, so only the text tells."""
    signs = "out of memory", "CUDA_ERROR_OUT_OF_MEMORY", "_STATUS_ALLOC_FAILED"
    return any(sign in first_line(error) for sign in signs)


_fatal: str | None = None


def fatal_error() -> str | None:
    """The CUDA error after which this process can do no more GPU work, if there has been one."""
    return _fatal


def raise_if_broken(device: torch.device) -> None:
    """Call after any failure on a GPU. A fatal error is one that every later call repeats."""
    global _fatal
    try:
        torch.cuda.synchronize(device)
    except RuntimeError as error:
        _fatal = _fatal or f"{device} has failed, and needs a new process: {first_line(error)}"
        raise DeviceError(_fatal) from error


def gpu_memory() -> dict[str, int]:
    """Bytes that this process holds on each GPU it uses, by name (`cuda:0`). Starts no GPU."""
    if not torch.cuda.is_initialized():
        return {}
    held = {f"cuda:{n}": torch.cuda.memory_reserved(n) for n in range(torch.cuda.device_count())}
    return {name: size for name, size in held.items() if size}
