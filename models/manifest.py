"""`model.json`: everything about a model but its weights."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from ..geometry.specs import ObjectPreparation, Preparation
from .networks import Network, NetworkSettings, Task
from .own import CustomSettings
from .palette import distinct_colors
from .validation import Record

FORMAT_VERSION = 1

Color = Annotated[str, StringConstraints(pattern=r"^#[0-9a-fA-F]{6}$")]
ClassName = Annotated[str, StringConstraints(min_length=1)]


class LabelCodes(Record):
    """How the training files were labelled, so that files like them can be scored as they are.

    Attributes:
        field: the one that held the labels, if it had to be named.
        codes: each class's labels.
    """

    field: str | None = None
    codes: tuple[tuple[int, ...], ...]
    ignored: tuple[int, ...] = ()


class Manifest(Record):
    """A model's task, network, preprocessing, classes, origin and scores.

    Attributes:
        asprs_codes: each class's code in a LAS file's `classification`.
        one_group_per_shape: classes are named `group/part`, and a shape takes all its labels from
            the group that fits it best: no chair gets a human's hand.
        temperature: above 1 it lowers the reported confidence, and below 1 it raises it.
        data, licence: what the model was trained on, and the terms that follow from that.
        scores: fractions by split and measure, as in `{"test": {"accuracy": 0.9}}`.
    """

    format_version: Literal[1] = FORMAT_VERSION
    task: Task
    description: str = ""
    network: Annotated[NetworkSettings | CustomSettings, Field(discriminator="name")]
    preprocessing: Annotated[Preparation, Field(discriminator="frame")] = ObjectPreparation()
    classes: tuple[ClassName, ...] = Field(min_length=1)
    colors: tuple[Color, ...] = Field(
        default_factory=lambda given: distinct_colors(len(given.get("classes", ())))
    )
    asprs_codes: tuple[Annotated[int, Field(ge=0, le=255)], ...] | None = None
    one_group_per_shape: bool = False
    temperature: float = Field(default=1.0, ge=0.1, le=10)
    labels: LabelCodes | None = None
    data: str = ""
    licence: str = ""
    scores: dict[str, dict[str, float]] = Field(default_factory=dict)
    weights_sha256: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.classes)) != len(self.classes):
            raise ValueError("two classes have the same name")
        if len(self.colors) != len(self.classes):
            raise ValueError(f"{len(self.classes)} classes have {len(self.colors)} colors")
        if self.asprs_codes is not None and len(self.asprs_codes) != len(self.classes):
            raise ValueError(
                f"{len(self.classes)} classes have {len(self.asprs_codes)} ASPRS codes"
            )
        if self.labels and len(self.labels.codes) != len(self.classes):
            raise ValueError("labels.codes must have one list for each class")
        if self.preprocessing.min_points < self.network.min_points:
            raise ValueError(f"this network needs min_points of {self.network.min_points} or more")
        spec = self.preprocessing
        is_ours, reads_faces = self.network.name != "custom", self.network.name == "tritrans"
        if is_ours and (spec.frame == "mesh") != reads_faces:
            raise ValueError("the network tritrans and the frame mesh need each other")
        if self.network.needs_cells and isinstance(spec, ObjectPreparation) and not spec.voxel_size:
            raise ValueError("this network reads voxels, so its preprocessing needs a voxel_size")
        if self.task == "classification" and getattr(spec, "tile_size", None):
            raise ValueError("a classifier sees the whole shape, so it cannot have a tile_size")
        return self

    def build_network(self) -> Network:
        """The network, with untrained weights."""
        return self.network.build(self.task, len(self.classes))

    def summary(self, name: str) -> dict[str, Any]:
        """What `GET /v1/models` and `pointserve models --json` say of a model."""
        return {
            "name": name,
            "task": self.task,
            "description": self.description,
            "network": self.network.name,
            "classes": list(self.classes),
            "colors": list(self.colors),
            "needs": {
                "min_points": self.preprocessing.min_points,
                "mesh": self.preprocessing.frame == "mesh",
                "features": self.preprocessing.needs,
            },
            "data": self.data,
            "licence": self.licence,
            "scores": self.scores,
        }
