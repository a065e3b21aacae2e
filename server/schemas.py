"""The JSON replies, as the OpenAPI document describes them.

Replies are not built from these, which would be slow for a million labels. The tests check real
replies against the document.
"""

from typing import Literal

from pydantic import BaseModel, Field

from ..models.networks import Task


class _Prediction(BaseModel):
    model: str
    notes: list[str] = Field(description="What was assumed, estimated or left out.")


class RankedClass(BaseModel):
    label: str
    class_id: int
    probability: float


class Classification(_Prediction):
    task: Literal["classification"]
    label: str
    class_id: int
    confidence: float = Field(description="The probability of `label`.")
    top: list[RankedClass] = Field(description="The `top_k` likeliest classes, in order.")


class Segmentation(_Prediction):
    task: Literal["segmentation"]
    on: Literal["points", "faces"]
    classes: list[str] = Field(description="The name of each class id.")
    counts: dict[str, int] = Field(description="The rows of each class that has any.")
    labels: list[int] = Field(
        description="A class id for each row, in the file's order; -1 where it has no position."
    )
    confidence: list[float] = Field(description="The probability of each label.")


class Units(BaseModel):
    horizontal: float
    vertical: float


class Verdict(BaseModel):
    name: str
    task: Task
    usable: bool = Field(description="Whether this model takes the file.")
    code: str | None = Field(description="If not, the code of its refusal.")
    detail: str | None


class Inspection(BaseModel):
    format: str
    points: int
    faces: int = Field(description="Polygons as written; 0 for a cloud.")
    nonfinite: int = Field(description="Points with NaN or infinity, which get label -1.")
    skipped: int = Field(description="Withheld and noise points, which get label -1.")
    bbox: list[list[float]] | None = Field(description="The lowest x, y and z, then the highest.")
    colors: bool
    normals: bool
    fields: dict[str, str] = Field(description="The type of each other column.")
    face_fields: dict[str, str]
    units: Units | None = Field(description="Metres a unit, where the file says.")
    in_degrees: bool
    up: Literal["x", "y", "z"] | None = Field(description="The up axis, where the format says.")
    notes: list[str] = Field(description="What the reader assumed.")
    models: list[Verdict]


class Needs(BaseModel):
    min_points: int
    mesh: bool
    features: list[str]


class ModelSummary(BaseModel):
    name: str
    task: Task
    description: str
    network: str
    classes: list[str]
    colors: list[str]
    needs: Needs
    data: str = Field(description="What the model was trained on.")
    licence: str
    scores: dict[str, dict[str, float]] = Field(description="Fractions, by split and measure.")
    update_error: str = Field(
        "",
        description="Only where a newer version cannot be loaded, so this one still serves: why.",
    )


class ModelList(BaseModel):
    models: list[ModelSummary]
    failed: dict[str, str] = Field(
        {}, description="Only where new model folders cannot be loaded: why, by name."
    )


class Health(BaseModel):
    status: Literal["alive", "ready"]
