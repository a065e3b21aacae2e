"""Compiles kernels with Numba on first use, and keeps the machine code between runs."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


def cache_root() -> Path:
    """The folder for compiled kernels: `POINTSERVE_CACHE_DIR`, or the user's cache."""
    if folder := os.environ.get("POINTSERVE_CACHE_DIR"):
        return Path(folder)
    import platformdirs  # Late, so that the ops also run where only PyTorch and Numba are.

    return Path(platformdirs.user_cache_dir("pointserve"))


@cache
def _cache_folder(source_folder: Path) -> Path | None:
    """A writable folder for the kernels of one source folder, or None if there is none.

    Numba notices a change only in a kernel's own file, so the name covers its neighbours too.
    """
    sources = [Path(__file__), *sorted(source_folder.glob("*.py"))]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    # Numba's own key leaves this setting out, and would serve unchecked code in its place.
    digest.update(os.environ.get("NUMBA_BOUNDSCHECK", "").encode())
    folder = cache_root() / "numba" / digest.hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


class _Cache(FunctionCache):
    """Loads machine code without first importing Numba's whole compiler, and SciPy with it."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` that releases the GIL and caches. Call helpers from the same folder only.

    `_nrt=False` spares a hot helper Numba's reference counting. Such a helper must not return
    an array: its caller would release a reference that was never taken.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        compiled: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
        folder = _cache_folder(Path(function.__code__.co_filename).parent)
        if folder is not None:
            # The setting is read once, here; the host program's own kernels keep their folder.
            config: Any = numba.config
            previous, config.CACHE_DIR = config.CACHE_DIR, str(folder)
            try:
                compiled._cache = _Cache(function)
            finally:
                config.CACHE_DIR = previous
        return compiled

    return compile_lazily
