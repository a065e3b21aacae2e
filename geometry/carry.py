"""Carries a network's answer from the points that it saw to every vertex or face of the file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..ops.cpu.largest import largest, largest_interpolated
from ..ops.jit import kernel
from .arrays import kernel_input
from .frame import Frame
from .nearest import nearest_points, three_nearest
from .rows import Rows, finite_rows, usable_rows
from .samples import Labels, On
from .shape import Shape
from .surface import face_centroids
from .voxels import Voxels

_DECIMALS = 4  # of a confidence; more would mean nothing, and double the size of a JSON reply
_CHUNK_ROWS = 1 << 19  # whose neighbours are held at once, however large the file


def targets(shape: Shape, on: On) -> tuple[NDArray[np.float64], Rows]:
    """The place of each row that is to be labelled, and an index to those that can be."""
    if on == "points":
        return shape.points, usable_rows(shape)
    centroids = face_centroids(shape)
    return centroids, finite_rows(centroids)


def best_labels(probabilities: Tensor | NDArray[np.float32]) -> Labels:
    labels, confidence = largest(kernel_input(np.asarray(probabilities), np.float32))
    return labels, confidence.round(_DECIMALS)


def interpolate_labels(
    seen: NDArray[np.float32],
    probabilities: Tensor,
    frame: Frame,
    places: NDArray[np.float64],
    usable: Rows,
) -> Labels:
    """Label places in the file's coordinates from the probabilities of the nearest points seen."""
    labels = np.full(len(places), -1, np.int32)
    confidence = np.zeros(len(places), np.float32)
    # A model that takes all its labels from one group leaves most classes at zero.
    classes = np.flatnonzero(probabilities.numpy().any(axis=0))
    used = probabilities.numpy().take(classes, axis=1)
    for start in range(0, len(places if isinstance(usable, slice) else usable), _CHUNK_ROWS):
        chunk = slice(start, start + _CHUNK_ROWS)
        rows = chunk if isinstance(usable, slice) else usable[chunk]
        nearest = three_nearest(seen, frame.normalize(places[rows]))
        columns, confidence[rows] = largest_interpolated(used, *nearest)
        labels[rows] = classes.take(columns)
    return labels, confidence.round(_DECIMALS, out=confidence)


def nearest_rows(
    seen: NDArray[np.float32], queries: NDArray[np.float32], tolerance: float
) -> NDArray[np.int64]:
    """The row of `seen` nearest to each query. Queries in a voxel of `tolerance` share a search."""
    voxels = Voxels(queries, tolerance)
    return nearest_points(seen, queries[voxels.firsts], 1)[0][voxels.of_point, 0]


def copy_labels(probabilities: Tensor, slots: NDArray[np.int64]) -> Labels:
    return spread_labels(best_labels(probabilities), slots)


def spread_labels(answers: Labels, slots: NDArray[np.int64]) -> Labels:
    """Give each row the answer of its slot; -1 stands for none."""
    labels, confidence = answers
    return np.append(labels, np.int32(-1))[slots], np.append(confidence, np.float32(0))[slots]


@kernel()
def _average(probabilities: Any, slots: Any, offsets: Any) -> Any:
    labels = np.full(len(offsets) - 1, -1, np.int32)
    confidence = np.zeros(len(labels), np.float32)
    sums = np.empty(probabilities.shape[1], np.float32)
    for group in range(len(labels)):
        members = slots[offsets[group] : offsets[group + 1]]
        if len(members) == 0 or members.min() < 0:
            continue
        sums[:] = 0
        for slot in members:
            for column in range(len(sums)):
                sums[column] += probabilities[slot, column]
        labels[group] = sums.argmax()
        confidence[group] = sums[labels[group]] / len(members)
    return labels, confidence


def average_labels(
    probabilities: Tensor, slots: NDArray[np.int64], offsets: NDArray[np.int64]
) -> Labels:
    """Give each packed group of slots their mean answer; none if it is empty or holds -1."""
    labels, confidence = _average(
        kernel_input(probabilities.numpy(), np.float32),
        kernel_input(slots, np.int64),
        kernel_input(offsets, np.int64),
    )
    return labels, confidence.round(_DECIMALS)
