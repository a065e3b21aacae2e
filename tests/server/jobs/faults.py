"""Runs inside a server's process, beside the other faults: what only a job's tests need.

A file with `top_k=KILL` ends the process as the kernel would, and one with `top_k=GPU` meets a
failing GPU. Each sample of the model `tiled` waits while the file `pace` holds a lower number.
"""

import itertools
import os
import signal
import time
from pathlib import Path

from tests.server import faults

KILL, GPU = 711, 712


def prelude(folder):
    root = str(Path(__file__).parents[3])
    own = f"from tests.server.jobs.faults import install; install({str(folder)!r})"
    return f"{faults.prelude(folder)}\nimport sys; sys.path.insert(0, {root!r})\n{own}"


def set_pace(folder, samples):
    """Let so many samples of the current file through."""
    (folder / "next").write_text(str(samples))
    (folder / "next").replace(folder / "pace")


def install(folder):
    from pointserve.models import Model, device

    pace, prepare, infer = Path(folder, "pace"), Model.prepare, Model.infer
    numbers = itertools.count(1)

    def allowed():
        try:
            return int(pace.read_text())
        except FileNotFoundError:
            return None

    def staged_prepare(self, shape, options):
        nonlocal numbers
        if options.top_k == KILL:
            os.kill(os.getpid(), signal.SIGKILL)
        if options.top_k == GPU:
            raise device.DeviceError("out of memory")
        if self.name == "tiled":
            numbers = itertools.count(1)
        return prepare(self, shape, options)

    def staged_infer(self, samples):
        if self.name == "tiled":
            number = next(numbers)
            while (most := allowed()) is not None and number > most:
                time.sleep(0.02)
        return infer(self, samples)

    Model.prepare, Model.infer = staged_prepare, staged_infer
