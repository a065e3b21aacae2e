"""Says what a file holds, and which models can take it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from ..geometry import InputError, Shape
from ..geometry.display import figure_of
from ..geometry.prepare import prepare
from .manifest import Manifest
from .options import Options
from .view import encode_view

READING_OPTIONS = ("format", "columns", "up", "units")  # those that bear on it
INSPECTION_OUTPUTS = ("json", "view")


def inspection_options(query: Mapping[str, str]) -> Options:
    """Raises `bad_parameter` for an option that only a prediction has."""
    known = (*READING_OPTIONS, "output")
    if unknown := sorted(query.keys() - known):
        problem = f"unknown option {unknown[0][:80]!r}; the options are {', '.join(known)}"
        raise InputError("bad_parameter", problem)
    options = Options.parse(query)
    if options.output not in INSPECTION_OUTPUTS:
        outputs = " or ".join(INSPECTION_OUTPUTS)
        raise InputError("bad_parameter", f"an inspection's output is {outputs}")
    return options


def inspect(shape: Shape, manifests: Mapping[str, Manifest], options: Options) -> dict[str, Any]:
    """What `POST /v1/inspect` and `pointserve inspect --json` say of a shape."""
    finite = np.isfinite(shape.points).all(axis=1)
    axes = [axis if finite.all() else axis[finite] for axis in shape.points.T]
    bbox = (
        [[float(end(axis)) for axis in axes] for end in (np.min, np.max)] if finite.any() else None
    )
    return {
        "format": shape.format,
        "points": len(shape.points),
        "faces": shape.face_count,
        "nonfinite": len(shape.points) - int(finite.sum()),
        "skipped": 0 if shape.skipped is None else int(shape.skipped.sum()),
        "bbox": bbox,
        "colors": shape.colors is not None,
        "normals": shape.normals is not None,
        "fields": {name: _type(field) for name, field in shape.fields.items()},
        "face_fields": {name: _type(field) for name, field in shape.face_fields.items()},
        "units": shape.units and dict(zip(("horizontal", "vertical"), shape.units, strict=True)),
        "in_degrees": shape.in_degrees,
        "up": shape.up,
        "notes": list(shape.notes),
        "models": [
            _verdict(shape, name, manifest, options) for name, manifest in manifests.items()
        ],
    }


def encode_inspection(shape: Shape, manifests: Mapping[str, Manifest], options: Options) -> bytes:
    """The same as JSON, or for `output=view`, beside the shape to draw."""
    reply = inspect(shape, manifests, options)
    if options.output == "view":
        return encode_view(figure_of(shape, up=options.up), reply)
    return orjson.dumps(reply)


def _type(field: NDArray[Any]) -> str:
    name = "text" if field.dtype.kind in "SUT" else field.dtype.name
    return name + "".join(f"[{size}]" for size in field.shape[1:])


def _verdict(shape: Shape, name: str, manifest: Manifest, options: Options) -> dict[str, Any]:
    """The model's own preparation decides, so a prediction would be refused for the same cause."""
    verdict = {"name": name, "task": manifest.task, "usable": True, "code": None, "detail": None}
    try:
        prepare(shape, manifest.preprocessing, options.hints())
    except InputError as error:
        return verdict | {"usable": False, "code": error.cause, "detail": str(error)}
    return verdict
