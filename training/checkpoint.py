"""The state after each epoch, so that the same command carries on after a kill."""

import io
import logging
import pickle
from pathlib import Path
from typing import Any

import torch

from ..geometry import InputError
from ..geometry.files import write_whole

_FILE = "checkpoint.pt"

log = logging.getLogger(__name__)


class Checkpoint:
    """`run` tells one run from another, and each of `parts` has a state dict."""

    def __init__(self, folder: Path, run: dict[str, Any], **parts: Any) -> None:
        self._path, self._run, self._parts = folder / _FILE, run, parts

    def restore(self) -> int:
        """Load what there is, and return the number of epochs done."""
        if not self._path.exists():
            return 0
        try:
            saved = torch.load(self._path, map_location="cpu", weights_only=True)
            fault = None if saved["run"] == self._run else "from a run with other data or settings"
        except (RuntimeError, EOFError, KeyError, TypeError, IndexError, pickle.UnpicklingError):
            saved, fault = {}, "damaged, or not ours"
        if fault:
            raise InputError(
                "bad_parameter",
                f"{self._path} is {fault}; delete it, or choose another output folder",
            )
        for name, part in self._parts.items():
            part.load_state_dict(saved[name])
        log.info("Resuming after epoch %d", saved["epochs"])
        return saved["epochs"]

    def save(self, epochs: int) -> None:
        states = {name: part.state_dict() for name, part in self._parts.items()}
        buffer = io.BytesIO()
        torch.save({"run": self._run, "epochs": epochs, **states}, buffer)
        write_whole(self._path, buffer.getvalue())

    def remove(self) -> None:
        """With any that a kill left half written."""
        for path in (self._path, *self._path.parent.glob(".*.partial")):
            path.unlink()
