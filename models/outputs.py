"""Hands a prediction to the writer of the format that was asked for."""

import numpy as np
from numpy.typing import NDArray

from ..geometry import InputError, Shape
from ..geometry.formats import Labels, write_las, write_npz, write_ply
from .manifest import Manifest
from .options import LabelledFormat, Options


def check_output(manifest: Manifest, options: Options) -> None:
    """Refuse, before the model runs, what could not be written afterwards."""
    if options.set_classification and manifest.asprs_codes is None:
        raise InputError(
            "bad_parameter", "set_classification needs a model with ASPRS codes; this one has none"
        )
    if options.attach and options.output != "view":
        raise InputError(
            "bad_parameter", "attach needs output=view; for the file alone, use output"
        )
    on = options.on or ("faces" if manifest.preprocessing.frame == "mesh" else "points")
    if (options.attach or options.output) in ("las", "laz") and on == "faces":
        raise InputError("bad_parameter", "LAS has no faces; label points, or write PLY or NPZ")


def class_colors(manifest: Manifest) -> NDArray[np.uint8]:
    colors = bytes.fromhex("".join(color[1:] for color in manifest.colors))
    return np.frombuffer(colors, np.uint8).reshape(-1, 3)


def labelled_file(shape: Shape, labels: Labels, options: Options, format: LabelledFormat) -> bytes:
    if format == "ply":
        return write_ply(shape, labels, recolor=options.recolor)
    if format == "npz":
        return write_npz(shape, labels)
    return write_las(
        shape,
        labels,
        compressed=format == "laz",
        recolor=options.recolor,
        set_classification=options.set_classification,
    )
