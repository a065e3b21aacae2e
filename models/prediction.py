"""A model's answer for one shape, and the forms in which it leaves."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import orjson
from numpy.typing import NDArray

from ..geometry import InputError, Shape
from ..geometry.display import Figure, figure_of
from ..geometry.files import write_whole
from ..geometry.formats import Labels
from ..geometry.open3d_geometry import to_open3d
from ..geometry.samples import On
from ..geometry.specs import ScenePreparation
from .manifest import Manifest
from .options import LabelledFormat, Options, Output
from .outputs import class_colors, labelled_file
from .view import encode_view

Saved = Literal[LabelledFormat, "json", "png"]


def output_for(path: Path) -> Saved:
    """The output format that a file name asks for."""
    for output in get_args(Saved):
        if path.suffix.lower() == f".{output}":
            return output
    endings = " or ".join(f".{output}" for output in get_args(Saved))
    raise InputError("bad_parameter", f"cannot write {path.name!r}: its name must end in {endings}")


@dataclass(frozen=True, eq=False)
class Prediction(ABC):
    """What both tasks share. `notes` say what was assumed or left out."""

    model: str
    manifest: Manifest = field(repr=False)
    shape: Shape = field(repr=False)
    options: Options = field(repr=False)
    notes: tuple[str, ...]

    @property
    def classes(self) -> tuple[str, ...]:
        """The name of each class id."""
        return self.manifest.classes

    @property
    def on(self) -> On:
        """Whether labels belong to the file's points or its faces."""
        return self.options.on or "points"

    @abstractmethod
    def _answer(self) -> dict[str, Any]:
        """The task's own part of the JSON reply."""

    def _summary(self) -> dict[str, Any]:
        """The JSON reply without the columns that have a value for each row."""
        return {key: value for key, value in self._reply().items() if not hasattr(value, "shape")}

    def _reply(self) -> dict[str, Any]:
        head = {"model": self.model, "task": self.manifest.task}
        return {**head, **self._answer(), "notes": self.notes}

    @abstractmethod
    def _columns(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """A label and a confidence for each point or face."""

    def _labels(self) -> Labels:
        palette, codes = class_colors(self.manifest), self.manifest.asprs_codes
        return Labels(*self._columns(), self.on, self.classes, palette, codes)

    def _figure(self, as_cloud: bool = False) -> Figure:
        is_scene = isinstance(self.manifest.preprocessing, ScenePreparation)
        return figure_of(self.shape, self.on, self.options.up, is_scene=is_scene, as_cloud=as_cloud)

    def to_json(self, **extra: Any) -> bytes:
        """The REST reply, on one line, after any extra keys."""
        return orjson.dumps(extra | self._reply(), option=orjson.OPT_SERIALIZE_NUMPY)

    def to_ply(self) -> bytes:
        """The file that was given, with labels, confidence and class colours added."""
        return self.encode("ply")

    def to_png(self) -> bytes:
        """A picture of the shape in its class colours, with a legend."""
        from .picture import picture  # Late: only a picture needs Pillow and its own kernels.

        return picture(self._figure, self._labels(), self._summary())

    def to_open3d(self) -> Any:
        """An Open3D `PointCloud` or `TriangleMesh` of the same points, coloured by class."""
        return to_open3d(self.shape, self._columns()[0], self.on, class_colors(self.manifest))

    def encode(self, output: Output | Saved) -> bytes:
        """The JSON reply, a picture, a view, or the file that was given with labels added."""
        if output == "json":
            return self.to_json()
        if output == "png":
            return self.to_png()
        if output == "view":
            file = self.encode(self.options.attach) if self.options.attach else None
            reply = self._summary() | {"classes": self.classes, "colors": self.manifest.colors}
            return encode_view(self._figure(), reply, self._labels(), file)
        return labelled_file(self.shape, self._labels(), self.options, output)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.ply`, `.npz`, `.las`, `.laz` or `.json` file, or a `.png` picture."""
        write_whole(Path(path), self.encode(output_for(Path(path))))


@dataclass(frozen=True, eq=False)
class Classification(Prediction):
    """One class for the whole shape, with the probability of every class."""

    probabilities: NDArray[np.float32] = field(repr=False)

    @property
    def class_id(self) -> int:
        return int(self.probabilities.argmax())

    @property
    def label(self) -> str:
        return self.classes[self.class_id]

    @property
    def confidence(self) -> float:
        return round(float(self.probabilities[self.class_id]), 6)

    @property
    def top(self) -> list[dict[str, Any]]:
        """The `top_k` likeliest classes, the likeliest first."""
        ranked = np.argsort(-self.probabilities, kind="stable")[: self.options.top_k].tolist()
        return [
            {
                "label": self.classes[class_id],
                "class_id": class_id,
                "probability": round(float(self.probabilities[class_id]), 6),
            }
            for class_id in ranked
        ]

    def _answer(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("label", "class_id", "confidence", "top")}

    def _columns(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        rows = self.shape.face_count if self.on == "faces" else len(self.shape.points)
        return np.full(rows, self.class_id, np.int32), np.full(rows, self.confidence, np.float32)


@dataclass(frozen=True, eq=False)
class Segmentation(Prediction):
    """A class id for each point or face, in the file's order; -1 where it has no position."""

    labels: NDArray[np.int32]
    confidence: NDArray[np.float32]

    @property
    def counts(self) -> dict[str, int]:
        """How many rows each class has, for those that have any."""
        counts = np.bincount(self.labels + 1, minlength=len(self.classes) + 1)[1:].tolist()
        return {name: count for name, count in zip(self.classes, counts, strict=True) if count}

    def _answer(self) -> dict[str, Any]:
        keys = ("on", "classes", "counts", "labels", "confidence")
        return {key: getattr(self, key) for key in keys}

    def _columns(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        return self.labels, self.confidence
