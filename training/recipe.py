"""A training recipe: the network, the schedule and what the model's manifest will say."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt, TypeAdapter, ValidationError

from ..geometry import InputError
from ..geometry.frame import Axis
from ..geometry.specs import Preparation
from ..models.manifest import Color, Manifest
from ..models.networks import NetworkSettings
from ..models.validation import Record, one_line
from . import defaults
from .dataset import Dataset, Reading
from .layout import find_dataset

_INHERITED = ("data", "licence")

Preprocessing = Annotated[Preparation, Field(discriminator="frame")]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ObjectRecipe(Record):
    """A recipe's `[objects]` table.

    Attributes:
        stretch: each axis grows or shrinks by up to this, on a log scale.
        sparse_share: the shapes that are thinned below the usual count, as small uploads are.
        warp: how far heights and widths change from one height to the next.
        mirror: whether half the draws are mirror images, which is wrong where labels are sided.
        balance: 0 draws every shape equally often, and 1 every class or group.
    """

    stretch: float = Field(default=0.2, ge=0, le=1)
    sparse_share: float = Field(default=0.25, ge=0, le=1)
    warp: float = Field(default=0, ge=0, le=0.5)
    mirror: bool = False
    balance: float = Field(default=0, ge=0, le=1)


class MeshRecipe(Record):
    """A recipe's `[meshes]` table.

    Attributes:
        copies: of each mesh, prepared once before training. The first is the mesh as it is.
        stretch: each of three random axes grows or shrinks by up to this, on a log scale.
        swell: how far the surface moves along its normals, in roots of its area.
        remeshed_share, joined_share: the copies that get other triangles, and touching parts.
    """

    copies: int = Field(default=8, ge=1)
    stretch: float = Field(default=0.1, ge=0, le=1)
    swell: float = Field(default=0.0, ge=0, le=0.1)
    remeshed_share: float = Field(default=0.5, ge=0, le=1)
    joined_share: float = Field(default=0.0, ge=0, le=1)


class SceneRecipe(Record):
    """A recipe's `[scenes]` table.

    Attributes:
        points: about the most in a draw, which is as much of a tile as holds that many.
        labelled: the most of them that count in the loss, so dense scans do not drown sparse ones.
        stretch: the land and its heights each grow or shrink by up to this, on a log scale.
        shrink_share, smallest: the draws that shrink further, down to this factor.
        thin_share, sparsest: the draws that are thinned, down to this many points a square metre;
            by default, to a quarter of their own.
        slope: the usual gradient of the hills that are put under half the draws.
        noise: the largest spread, in metres, of the error that is added to a third of the draws.
        mirror: also reflect; only for labels that are not sided.
    """

    points: int = Field(default=2**14, ge=256)
    labelled: int = Field(default=4096, ge=1)
    stretch: float = Field(default=0.12, ge=0, le=1)
    shrink_share: float = Field(default=0.0, ge=0, le=1)
    smallest: float = Field(default=0.5, gt=0, le=1)
    thin_share: float = Field(default=0.3, ge=0, le=1)
    sparsest: float | None = Field(default=None, gt=0)
    slope: float = Field(default=0.0, ge=0, le=1)
    noise: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    mirror: bool = False


class Recipe(Reading):
    """A whole recipe. A file lists only what it changes, and `plan` supplies the rest.

    Attributes:
        up: the up axis of the training files. The model learns to take both Y and Z.
        validation: the share of each class's (or group's) files that is held out.
        hold_out: patterns for the paths of the validation files, in place of a random share.
        repeat: how many times an epoch the files that match each pattern are drawn.
        class_weights: multiply the loss of the classes named.
        validate_every: in epochs; by default, about ten times a run.
    """

    description: str = ""
    data: str = ""
    licence: str = ""
    network: Annotated[NetworkSettings, Field(discriminator="name")]
    preprocessing: Preprocessing
    up: Axis = "z"
    asprs_codes: dict[str, int] | None = None
    colors: dict[str, Color] | None = None
    hold_out: tuple[str, ...] = ()
    repeat: dict[str, PositiveInt] = Field(default_factory=dict)
    validate_every: PositiveInt | None = None
    validation: float = Field(default=0.1, gt=0, lt=1)
    epochs: PositiveInt
    batch_size: PositiveInt
    learning_rate: float = Field(default=0.003, gt=0)
    weight_decay: float = Field(default=0.05, ge=0)
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    class_weights: dict[str, Weight] = Field(default_factory=dict)
    seed: int = Field(default=0, ge=0)
    objects: ObjectRecipe = ObjectRecipe()
    meshes: MeshRecipe = MeshRecipe()
    scenes: SceneRecipe = SceneRecipe()

    @property
    def stated_up(self) -> Axis | None:
        """What validation says of its files. Object models must take Y and Z without being told."""
        return None if self.preprocessing.frame == "object" and self.up != "x" else self.up


def read_recipe(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError("bad_parameter", f"{path} is not a TOML recipe: {error}") from None


@contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise InputError("bad_parameter", f"recipe: {one_line(error)}") from None


def reading_of(keys: dict[str, Any]) -> Reading:
    with _checking():
        return Reading.model_validate({k: keys[k] for k in Reading.model_fields if k in keys})


def _table(keys: dict[str, Any], name: str, kind: str, *chosen: str | None) -> dict[str, Any]:
    """A recipe's table, with the kind that the command line or a starting model has chosen."""
    table = keys.get(name, {})
    if not isinstance(table, dict) or not isinstance(table.get(kind, ""), str):
        raise InputError("bad_parameter", f"recipe: {name} must be a table, whose {kind} is text")
    kinds = sorted({given for given in (table.get(kind), *chosen) if given})
    if len(kinds) > 1:
        raise InputError(
            "bad_parameter",
            f"the options, the recipe and the model must agree on the {name}, "
            f"but they name {' and '.join(kinds)}",
        )
    return {**table, kind: kinds[0]} if kinds else dict(table)


def plan(
    data: Path,
    keys: dict[str, Any],
    start: Manifest | None = None,
    network_name: str | None = None,
    frame: str | None = None,
) -> tuple[Dataset, Recipe]:
    """The data, and the recipe with what its keys leave open filled in.

    A model to start from gives the network, its preprocessing and its terms; else the data does.
    """
    network = _table(keys, "network", "name", network_name, start and start.network.name)
    spec = _table(keys, "preprocessing", "frame", frame, start and start.preprocessing.frame)
    dataset = find_dataset(data, reading_of(keys))
    name, inherited = network.setdefault("name", "ptv1"), {}
    if start:
        inherited = {key: getattr(start, key) for key in _INHERITED}
        spec = {**vars(start.preprocessing), **spec}
    else:
        survey = defaults.Survey(dataset)
        spec["frame"] = spec.get("frame") or defaults.choose_frame(name, dataset.task, survey)
        if "signatures" in network:
            spec.setdefault("signatures", network["signatures"])
        spec = {**defaults.default_preprocessing(name, dataset.task, survey, spec), **spec}
    if spec.get("tile_size") == 0:  # TOML has no null.
        del spec["tile_size"]
    with _checking():
        preprocessing = TypeAdapter(Preprocessing).validate_python(spec)
        base = vars(start.network) if start else defaults.default_network(name, preprocessing)
        tables = {"network": {**base, **network}, "preprocessing": preprocessing}
        schedule = defaults.default_schedule(preprocessing.frame, dataset)
        return dataset, Recipe.model_validate({**schedule, **inherited, **keys, **tables})
