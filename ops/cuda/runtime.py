"""Compiles CUDA C++ with NVRTC, and launches it on PyTorch's current stream."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..jit import cache_root

WARP = 32
_BLOCK = 256  # threads, unless a kernel has reason to choose
_LEGACY_STREAM = 1  # The default stream's own name; 0 can be set to mean another.
_HERE = Path(__file__).parent
_current: ContextVar[torch.device | None] = ContextVar("current", default=None)


@cache
def _core() -> Any:
    """cuda.core, which cannot be imported beside PyTorch's CPU build."""
    return import_module("cuda.core")


@cache
def cache_folder(name: str) -> Path:
    """A folder for compiled kernels: in the cache, or where that is read-only, for this run."""
    folder = cache_root() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return Path(_temporary_folder().name) / name
    return folder


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="pointserve-")


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


@cache
def has_tensor_cores(device: torch.device) -> bool:
    """Triton uses them from Ampere on."""
    return torch.cuda.get_device_capability(device) >= (8, 0)


@contextmanager
def holding[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def current_device(device: torch.device) -> AbstractContextManager[None]:
    """Make a GPU the calling thread's own, for PyTorch and for the driver. Nesting is cheap."""
    return nullcontext() if _current.get() == device else _switch_to(device)


@contextmanager
def _switch_to(device: torch.device) -> Iterator[None]:
    with torch.cuda.device(device):
        # PyTorch gives a thread a context only with its first call of the CUDA runtime, and a
        # tensor served from the allocator's cache makes none.
        _core().Device(device.index).set_current()
        with holding(_current, device):
            yield


class Program:
    """The `extern "C"` kernels of some source files, compiled as one on first use."""

    def __init__(self, *files: Path) -> None:
        self.files = files
        self._binaries: dict[str, Any] = {}
        self._kernels: dict[tuple[str, int], Any] = {}

    @cached_property
    def source(self) -> str:
        """One text with no includes, so that the cache's key covers every line."""
        return "".join(f'#line 1 "{file.name}"\n{file.read_text()}' for file in self.files)

    def compile(self, architecture: str) -> Any:
        """The machine code for an architecture such as `sm_90`. This needs no GPU."""
        core = _core()
        options = core.ProgramOptions(name=self.files[-1].name, arch=architecture, std="c++17")
        store = import_module("cuda.core.utils").FileStreamProgramCache(cache_folder("nvrtc"))
        with store:
            return core.Program(self.source, "c++", options).compile("cubin", cache=store)

    def launch(self, name: str, blocks: int, threads: int, *arguments: Tensor | int) -> None:
        """Queue a kernel. Its tensors are contiguous, and on the current device."""
        if blocks:  # The driver refuses an empty grid.
            self._submit(name, blocks, threads, arguments)

    def spread(self, name: str, threads: int, *arguments: Tensor | int) -> None:
        """Queue a kernel on at least this many threads."""
        self.launch(name, -(-threads // _BLOCK), _BLOCK, *arguments)

    def _submit(
        self, name: str, blocks: int, threads: int, arguments: Sequence[Tensor | int]
    ) -> None:
        core, stream = _core(), torch.cuda.current_stream()
        core.launch(
            core.Stream.from_handle(stream.cuda_stream or _LEGACY_STREAM),
            core.LaunchConfig(grid=blocks, block=threads),
            self._kernel(name, stream.device.index),
            *(a.data_ptr() if isinstance(a, Tensor) else a for a in arguments),
        )

    def _kernel(self, name: str, device: int) -> Any:
        if (name, device) not in self._kernels:
            architecture = "sm_{}{}".format(*torch.cuda.get_device_capability(device))
            if architecture not in self._binaries:
                self._binaries[architecture] = self.compile(architecture)
            self._kernels[name, device] = self._binaries[architecture].get_kernel(name)
        return self._kernels[name, device]


program = Program(_HERE / "common.cuh", *sorted(_HERE.glob("*.cu")))
