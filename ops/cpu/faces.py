"""The terms of a convolution over a face and its three neighbours."""

from typing import Any

import numpy as np

from ..jit import kernel
from .grouping import Floats, Rows


@kernel()
def _terms(features: Any, neighbours: Any, out: Any) -> None:
    for face in range(len(features)):
        i, j, k = neighbours[face, 0], neighbours[face, 1], neighbours[face, 2]
        if min(i, j, k) < 0 or max(i, j, k) >= len(features):
            raise IndexError("a face's neighbour is not among the faces")
        own, first, second, third = features[face], features[i], features[j], features[k]
        # A loop for each term, so that LLVM has few overlaps to rule out before it vectorises.
        for at in range(len(own)):
            out[face, 0, at] = own[at]
        for at in range(len(own)):
            out[face, 1, at] = first[at] + second[at] + third[at]
        for at in range(len(own)):
            a, b, c = first[at], second[at], third[at]
            out[face, 2, at] = abs(a - b) + abs(b - c) + abs(c - a)
        for at in range(len(own)):
            f = own[at]
            out[face, 3, at] = abs(f - first[at]) + abs(f - second[at]) + abs(f - third[at])


def face_terms(features: Floats, neighbours: Rows) -> Floats:
    count, width = features.shape
    out = np.empty((count, 4, width), np.float32)
    _terms(features, neighbours, out)
    return out.reshape(count, 4 * width)
