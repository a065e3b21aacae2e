"""What the loop asks of each frame's training data, and the batches that it makes of that."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..geometry.samples import Sample

# A sample and its class ids: one for a whole shape, else one for each point, or -1 for none.
NO_CLASS = -2  # The label of a draw to which the network should give every class the same score.

Drawn = tuple[Sample, NDArray[np.int64]]


class Draws(Protocol):
    """Labelled files, loaded, from which changed copies are drawn."""

    def __len__(self) -> int:
        """The draws that make an epoch."""
        ...

    def draw(self, index: int, random: np.random.Generator) -> Drawn:
        """Draw `index` of an epoch. All chance comes from `random`, so that a run can resume."""
        ...


class Batch(NamedTuple):
    points: Tensor
    features: Tensor
    offsets: Tensor
    cells: Tensor | None
    labels: Tensor


def batch_count(draws: Draws, batch_size: int) -> int:
    """Batches an epoch. What is left over joins them: BatchNorm cannot train on a single shape."""
    return max(len(draws) // batch_size, 1)


def epoch_batches(
    draws: Draws, batch_size: int, random: np.random.Generator, device: torch.device
) -> Iterator[Batch]:
    """Every draw once, in a random order. Offsets stay on the host."""

    def pack(arrays: list[NDArray[np.generic]]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays)).to(device)

    for members in np.array_split(random.permutation(len(draws)), batch_count(draws, batch_size)):
        samples, labels = zip(*(draws.draw(int(at), random) for at in members), strict=True)
        yield Batch(
            pack([sample.points for sample in samples]),
            pack([sample.features for sample in samples]),
            torch.from_numpy(np.cumsum([0, *(len(sample.points) for sample in samples)])),
            None if samples[0].cells is None else pack([sample.cells for sample in samples]),
            pack(list(labels)),
        )
