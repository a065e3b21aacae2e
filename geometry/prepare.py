"""From a shape to what a network sees."""

from dataclasses import replace

from .errors import InputError
from .meshes import PreparedMesh
from .objects import PreparedObject
from .samples import Hints, Prepared
from .scenes import PreparedScene
from .shape import Shape
from .specs import MeshPreparation, Preparation, ScenePreparation
from .tiles import PreparedTiles


def settle_hints(shape: Shape, hints: Hints) -> tuple[Hints, tuple[float, float] | None]:
    """The hints with the file's up axis, and the metres in a horizontal and a vertical unit."""
    hints = replace(hints, up=hints.up or shape.up)
    if shape.in_degrees and hints.units is None:
        raise InputError(
            "wrong_scale",
            "the file's x and y are longitude and latitude in degrees; "
            "reproject it to a coordinate system in metres or feet",
        )
    return hints, (hints.units, hints.units) if hints.units else shape.units


def prepare(shape: Shape, spec: Preparation, hints: Hints | None = None) -> Prepared:
    """Check a shape against a model's needs, and ready its samples. Nothing here is random."""
    hints, units = settle_hints(shape, hints or Hints())
    if isinstance(spec, ScenePreparation):
        kind = PreparedScene if spec.tile_size is None else PreparedTiles
        return kind(shape, spec, hints, units or (1.0, 1.0))
    if units and units[0] != units[1]:  # The size does not matter here, but the proportions do.
        shape = replace(shape, points=shape.points * (1, 1, units[1] / units[0]))
    if isinstance(spec, MeshPreparation):
        return PreparedMesh(shape, spec, hints)
    return PreparedObject(shape, spec, hints)
