"""Hands model files to the replicas, which therefore need no shared file system."""

from dataclasses import dataclass
from pathlib import Path

from ..registry import stamp_of


@dataclass(frozen=True)
class ModelFiles:
    name: str
    contents: dict[str, bytes]

    @classmethod
    def read(cls, folder: Path) -> "ModelFiles":
        names = (name for name, *_ in stamp_of(folder))
        return cls(folder.name, {name: (folder / name).read_bytes() for name in names})

    def write(self, parent: Path) -> Path:
        folder = parent / self.name
        folder.mkdir()
        for name, content in self.contents.items():
            (folder / name).write_bytes(content)
        return folder


class Shelf:
    """An actor that lives as long as the server does. Each version of a model has a number."""

    def __init__(self) -> None:
        self._files: dict[int, ModelFiles] = {}
        self._proven: dict[int, bool] = {}

    def put(self, number: int, files: ModelFiles) -> None:
        self._files[number], self._proven[number] = files, False

    def approve(self, number: int) -> None:
        """One replica has loaded it, so the others can without being brought down."""
        self._proven[number] = True

    def discard(self, number: int) -> None:
        del self._files[number], self._proven[number]

    def get(self, number: int) -> ModelFiles:
        return self._files[number]

    def listing(self) -> dict[int, bool]:
        return self._proven
