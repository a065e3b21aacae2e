"""The `view` output: what a program needs to draw a shape, as a safetensors file."""

from typing import Any

import numpy as np
import orjson
from safetensors.numpy import save

from ..geometry.display import Figure
from ..geometry.formats import Labels


def encode_view(
    figure: Figure, reply: dict[str, Any], labels: Labels | None = None, file: bytes | None = None
) -> bytes:
    """`reply` goes into the metadata, and `file` is carried along as it is."""
    arrays = {
        "points": figure.points,
        "colors": figure.colors,
        "triangles": figure.triangles,
        "rows": figure.rows.astype(np.uint32),
        "file": None if file is None else np.frombuffer(file, np.uint8),
    }
    if labels is not None:
        arrays["labels"] = labels.ids[figure.rows].astype(np.int32, copy=False)
        arrays["confidence"] = labels.confidence[figure.rows].astype(np.float32, copy=False)
    keys = ("on", "thinned", "origin", "scale", "extent", "up", "eye")
    described = {"figure": {key: getattr(figure, key) for key in keys}, "reply": reply}
    return save(
        {name: np.ascontiguousarray(array) for name, array in arrays.items() if array is not None},
        {
            name: orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
            for name, value in described.items()
        },
    )
