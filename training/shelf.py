"""A list on disk, so that a training set may be larger than memory."""

import os
import pickle
import tempfile
import weakref
from pathlib import Path


class Shelf[Item]:
    """Its file has no name, so nobody else can write to it, and a kill leaves nothing behind."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: list[int] = []

    def __len__(self) -> int:
        return len(self._starts)

    def append(self, item: Item) -> None:
        self._starts.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, index: int) -> Item:
        """A fresh copy, which the caller may change."""
        self._file.seek(self._starts[index])
        return pickle.load(self._file)
