"""The options of one prediction: the same for REST, the command line and Python."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError

from ..geometry import InputError
from ..geometry.formats.conventions import checked_columns
from ..geometry.frame import Axis
from ..geometry.samples import Hints, On
from .hints import Place, Units, Votes
from .validation import Record, one_line

_ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)

LabelledFormat = Literal["ply", "npz", "las", "laz"]
Output = Literal["json", LabelledFormat, "view"]


class Options(Record):
    """How to read a file, what to label and how to write the result."""

    format: str | None = Field(
        None, description="The file's format, such as `obj`, where its bytes do not tell."
    )
    columns: Annotated[str | None, BeforeValidator(checked_columns)] = Field(
        None,
        description="The columns of text, an array or `.bin`: `x,y,z,intensity`, or a count.",
    )
    up: Annotated[Axis | None, _ANY_CASE] = Field(
        None, description="The file's up axis. Object models take Y or Z without being told."
    )
    units: Units | None = Field(
        None,
        description="The file's unit, for scene models: `m`, `cm`, `mm`, `km`, `in`, `ft`, "
        "`us-ft` or a number of metres.",
    )
    viewpoint: Place | None = Field(
        None, description="Where the scanner stood, as `x,y,z`. Estimated normals point to it."
    )
    votes: Votes | None = Field(
        None, description="How many passes a scene model sums: 1 unless given, or `all`."
    )
    top_k: int = Field(5, ge=1, description="How many of the likeliest classes to list.")
    on: Annotated[On | None, _ANY_CASE] = Field(
        None, description="Label a mesh's vertices or its faces. Mesh models default to faces."
    )
    output: Annotated[Output, _ANY_CASE] = Field(
        "json",
        description="The reply: JSON, the file with labels added, or `view`: a safetensors file "
        "of points, triangles and labels to draw.",
    )
    attach: Annotated[LabelledFormat | None, _ANY_CASE] = Field(
        None, description="With `output=view`, the format of a labelled file to carry along."
    )
    recolor: bool = Field(False, description="Replace the file's own colours with class colours.")
    set_classification: bool = Field(
        False, description="In LAS, write the model's ASPRS codes over the file's own classes too."
    )

    def hints(self) -> Hints:
        return Hints(self.up, self.units, self.viewpoint, self.votes or 1)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Check options by name. None stands for the default. Raises `bad_parameter`."""
        if unknown := sorted(given.keys() - cls.model_fields.keys()):
            raise InputError(
                "bad_parameter",
                f"unknown option {unknown[0]!r}; the options are {', '.join(cls.model_fields)}",
            )
        try:
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            raise InputError("bad_parameter", one_line(error)) from None
