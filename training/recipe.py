"""A training recipe: the network, the schedule and what the model's manifest will say."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt, ValidationError

from ..geometry import InputError
from ..geometry.frame import Axis
from ..geometry.specs import ObjectPreparation, Preparation
from ..models.manifest import Manifest
from ..models.networks import NetworkSettings, PointTransformerSettings
from ..models.validation import Record, one_line
from .legend import Legend
from .meshes import MeshRecipe
from .objects import ObjectRecipe

_INHERITED = ("data", "licence")

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Recipe(Record):
    """Every key has a default, so a recipe lists only what it changes.

    Attributes:
        up: the up axis of the training files. The model learns to take both Y and Z.
        validation: the share of each class's (or group's) files that is held out.
        label_field: the vertex or face property that holds a segmentation's labels.
        classes: each class's labels in the files, in place of the data's own list.
        ignore: labels that are neither learnt nor scored.
        hold_out: patterns for the paths of the validation files, in place of a random share.
        repeat: how many times an epoch the files that match each pattern are drawn.
        class_weights: multiply the loss of the classes named.
        bfloat16: run matrix products in that type, which is faster where the processor has it.
    """

    description: str = ""
    data: str = ""
    licence: str = ""
    network: Annotated[NetworkSettings, Field(discriminator="name")] = PointTransformerSettings(
        channels=(32, 64, 96, 128, 192), depths=(1, 1, 1, 1, 1)
    )
    preprocessing: Annotated[Preparation, Field(discriminator="frame")] = ObjectPreparation()
    up: Axis = "z"
    label_field: str | None = None
    classes: dict[str, tuple[int, ...]] | None = None
    ignore: tuple[int, ...] = ()
    asprs_codes: dict[str, int] | None = None
    hold_out: tuple[str, ...] = ()
    repeat: dict[str, PositiveInt] = Field(default_factory=dict)
    validate_every: int = Field(default=1, ge=1)
    validation: float = Field(default=0.1, gt=0, lt=1)
    epochs: int = Field(default=60, ge=1)
    batch_size: int = Field(default=16, ge=1)
    learning_rate: float = Field(default=0.003, gt=0)
    weight_decay: float = Field(default=0.05, ge=0)
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    class_weights: dict[str, Weight] = Field(default_factory=dict)
    bfloat16: bool = False
    seed: int = Field(default=0, ge=0)
    objects: ObjectRecipe = ObjectRecipe()
    meshes: MeshRecipe = MeshRecipe()

    def legend(self) -> Legend | None:
        return None if self.classes is None else Legend(self.classes, origin="the recipe")


def _over(default: Any, kind: str, written: dict[str, Any]) -> dict[str, Any]:
    """A table's keys over the default's, unless it asks for another kind of thing."""
    same = written.get(kind, getattr(default, kind)) == getattr(default, kind)
    return {**(vars(default) if same else {}), **written}


def load_recipe(path: Path | None, start: Manifest | None = None, **changes: object) -> Recipe:
    """The recipe in a TOML file, or the default one, with the changes that are not None.

    A model to start from gives the defaults for the network, its preprocessing and its terms.
    """
    inherited = {key: getattr(start, key) for key in _INHERITED} if start else {}
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        given = {key: value for key, value in changes.items() if value is not None}
        base = start or Recipe()
        tables = {
            "network": _over(base.network, "name", written.get("network", {})),
            "preprocessing": _over(base.preprocessing, "frame", written.get("preprocessing", {})),
        }
        return Recipe.model_validate({**inherited, **written, **tables, **given})
    except ValidationError as error:
        raise InputError("bad_parameter", f"{path or 'recipe'}: {one_line(error)}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, TypeError) as error:
        raise InputError("bad_parameter", f"{path} is not a TOML recipe: {error}") from None
