"""Runs inside a server's process, so that a test can hold up or break its models.

Files in a folder are the switches. A request with `top_k=HOLD` waits for as long as `hold` exists,
and so does the warm-up; `broken` and `fatal` stand for a GPU's failures.
"""

import gc
import time
from pathlib import Path

HOLD, CRASH = 701, 702


def prelude(folder):
    """The `prelude` of a `Server` whose switches are in `folder`."""
    return f"import runpy; runpy.run_path({__file__!r})['install']({str(folder)!r})"


def install(folder):
    from pointserve.models import Model, device

    hold, broken, fatal = (Path(folder, name) for name in ("hold", "broken", "fatal"))
    prepare, warm_up = Model.prepare, Model.warm_up

    def wait():
        while hold.exists():
            time.sleep(0.02)

    def staged_prepare(self, shape, options):
        if options.top_k == HOLD:
            wait()
        if options.top_k == CRASH:
            raise RuntimeError("a secret of the inside")
        return prepare(self, shape, options)

    def staged_warm_up(self):
        wait()
        if broken.exists():
            raise device.DeviceError(broken.read_text())
        warm_up(self)

    Model.prepare, Model.warm_up = staged_prepare, staged_warm_up
    device.fatal_error = lambda: "illegal memory access" if fatal.exists() else None
    gc.disable()  # Memory that only a collection would free counts as a leak.
