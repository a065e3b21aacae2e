"""Lays samples end to end, as a network takes them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..geometry.samples import Sample


def pack(
    samples: Sequence[Sample], with_cells: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The points, features, offsets and cells of one batch."""
    cells = [sample.cells for sample in samples if with_cells and sample.cells is not None]
    return (
        _joined([sample.points for sample in samples]),
        _joined([sample.features for sample in samples]),
        torch.tensor([0, *accumulate(len(sample.points) for sample in samples)]),
        _joined(cells) if cells else None,
    )


def _joined(arrays: list[NDArray[Any]]) -> Tensor:
    return torch.from_numpy(arrays[0] if len(arrays) == 1 else np.concatenate(arrays))
