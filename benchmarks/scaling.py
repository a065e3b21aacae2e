"""Each bundled model on a file, from its bytes to JSON, beside ten files of a tenth its size."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import orjson

from pointserve.geometry import read
from pointserve.models import Model, load
from pointserve.models.catalog import bundled_names

from . import file_inputs
from .inputs import cloud, size_name
from .race import OURS, Race
from .surveys import write_survey

# Of the larger file: a cloud's points, or a mesh's faces.
SIZES = (10_000, 2_000_000)
_TENTHS = "ten of a tenth"


@cache
def _file(frame: str, size: int) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "survey.laz" if frame == "scene" else "ring.ply")
        if frame == "scene":
            write_survey(path, size)
        elif frame == "mesh":
            file_inputs.write(path, *file_inputs.ring(size // 2), binary=True)
        else:
            file_inputs.write(path, cloud("object", size), None, binary=True)
        return path.read_bytes()


def _label(model: Model, file: bytes, times: int) -> bytes:
    for _ in range(times - 1):
        model.predict(file).to_json()
    return model.predict(file).to_json()


def _check_whole(files: dict[str, bytes], answers: dict[str, Any]) -> None:
    for name, answer in answers.items():
        reply, shape = orjson.loads(answer), read(files[name])
        if reply["task"] == "segmentation":
            rows = shape.face_count if reply["on"] == "faces" else len(shape.points)
            if sum(reply["counts"].values()) != rows:
                raise AssertionError(f"{name} leaves some of its {rows} rows without a label")


def races(sizes: Sequence[int]) -> Iterator[Race]:
    for name in bundled_names():
        model = load(name, device="cpu")
        frame = model.manifest.preprocessing.frame
        for size in sizes:
            files = {OURS: _file(frame, size), _TENTHS: _file(frame, size // 10)}
            yield Race(
                f"{name}, ten times the size",
                f"{size_name(size)} {'faces' if frame == 'mesh' else 'points'}",
                partial(_label, model, files[OURS], 1),
                {_TENTHS: partial(_label, model, files[_TENTHS], 10)},
                partial(_check_whole, files),
                target=round(10 / 12, 2),
                memory_targets={_TENTHS: 10},
            )
    _file.cache_clear()
