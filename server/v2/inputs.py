"""Makes a Shape from a request's tensors: a file, or points and what goes with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...geometry import InputError, Limits, Shape, read
from ...geometry.formats.columns import unit_colors
from ...geometry.formats.faces import check_corners, packed
from ...models.options import Options
from .tensors import Input

# What a model's metadata lists. Arrays of the other numeric datatypes are taken too.
INPUTS = {
    "file": ("BYTES", [1]),
    "points": ("FP64", [-1, 3]),
    "colors": ("FP32", [-1, 3]),
    "normals": ("FP32", [-1, 3]),
    "intensity": ("FP32", [-1]),
    "faces": ("INT64", [-1, -1]),
}


def shape_of(inputs: dict[str, Input], options: Options, limits: Limits) -> Shape:
    if inputs.keys() == {"file"}:
        with _blaming("file"):
            content = inputs["file"].file()
        return read(content, options.format, columns=options.columns, limits=limits)
    if "file" in inputs or "points" not in inputs:
        raise InputError(
            "bad_parameter",
            f"send `file` alone, or `points` and its other arrays; not {', '.join(inputs)}",
        )
    if options.format or options.columns:
        raise InputError("bad_parameter", "`format` and `columns` describe a file, not arrays")
    return _from_arrays(inputs, limits)


def _from_arrays(inputs: dict[str, Input], limits: Limits) -> Shape:
    count, _ = _table_size(inputs["points"])
    limits.check(points=count)
    if not count:
        raise InputError("no_points", "the input `points` is empty")

    def per_point(name: str, width: int) -> NDArray[Any] | None:
        if name not in inputs:
            return None
        with _blaming(name):
            if _table_size(inputs[name]) != (count, width):
                expected = [count, width] if width > 1 else [count]
                if name == "points":
                    expected = "[N, 3]"
                raise ValueError(f"its shape is {inputs[name].described.shape}, not {expected}")
            return inputs[name].numbers().reshape(count, width)

    points, colors, normals = (per_point(name, 3) for name in ("points", "colors", "normals"))
    intensity = per_point("intensity", 1)
    corners, offsets = _faces(inputs["faces"], limits) if "faces" in inputs else (None, None)
    check_corners(corners, offsets, count)
    # Each is copied, since the body's bytes are unaligned and would keep the whole body alive.
    with np.errstate(all="ignore"):
        return Shape(
            np.array(points, np.float64),
            None if colors is None else unit_colors(list(colors.T)),
            None if normals is None else normals.astype(np.result_type(np.float32, normals)),
            {} if intensity is None else {"intensity": intensity[:, 0].copy()},
            corners,
            offsets,
        )


def _faces(faces: Input, limits: Limits) -> tuple[NDArray[np.int64], Any] | tuple[None, None]:
    count, corners = _table_size(faces)
    limits.check(faces=count, corners=count * corners)
    with _blaming("faces"):
        if "INT" not in faces.described.datatype or (count and corners < 3):
            given = f"{faces.described.datatype} {faces.described.shape}"
            raise ValueError(f"expected integers, in rows of three or more; not {given}")
        return packed(faces.numbers().reshape(count, corners))


def _table_size(tensor: Input) -> tuple[int, int]:
    """The declared rows and columns. Clients of batching servers put a batch of one in front."""
    name, shape = tensor.described.name, tensor.described.shape
    rank = len(INPUTS[name][1])
    if len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    if len(shape) not in (1, 2):
        raise InputError(
            "bad_parameter",
            f"the input `{name}` has the shape {tensor.described.shape}; "
            "a request holds one cloud or mesh, as tables with a row for each point or face",
        )
    return shape[0], shape[1] if len(shape) == 2 else 1


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError("bad_parameter", f"the input `{name}`: {error}") from None
