"""Explains the wait of a first run, on a terminal."""

import sys
from functools import cache

from numba.core import event

from ..ops.jit import cache_root
from .messages import report


class _Notice(event.Listener):
    given = False

    def on_start(self, event: event.Event) -> None:
        if not self.given and sys.stderr.isatty():
            self.given = True
            report(f"compiling kernels, which can take a minute; they are kept in {cache_root()}")

    def on_end(self, event: event.Event) -> None:
        pass


@cache
def announce_compiling() -> None:
    """Say so, once, if a kernel turns out not to be in the cache."""
    event.register("numba:compile", _Notice())
