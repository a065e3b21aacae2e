"""What a network sees of a shape, and the tally that merges its answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..ops.jit import kernel
from .arrays import kernel_input
from .frame import Axis

_STEEPNESS = 4  # Chosen on validation data, where 2 to 8 did about as well.
_LARGEST_EXPONENT = 80  # Keeps the sums within float32.
_WHOLE = np.zeros(1, np.int64)  # the slots of a class for the whole shape

On = Literal["points", "faces"]
Labels = tuple[NDArray[np.int32], NDArray[np.float32]]  # class ids, and the confidence in each


@dataclass(frozen=True)
class Hints:
    """What a user says about a file, which overrides what the file says, and asks of the model.

    Attributes:
        units: metres per unit of the file.
        viewpoint: where the scanner stood, in the file's coordinates.
        votes: the most passes that a scene model makes.
    """

    up: Axis | None = None
    units: float | None = None
    viewpoint: tuple[float, float, float] | None = None
    votes: int | Literal["all"] = 1


@dataclass(frozen=True, eq=False)
class Sample:
    """One input of a network. It refers to nothing else, so it can be run anywhere.

    Attributes:
        points, features: (M, 3) and (M, C) float32.
        cells: (M, 3) int64 voxel coordinates, or a mesh's neighbouring faces; else None.
        slots: the slot of the tally that each point votes in, no two the same. Points past the
            last slot are only context, as a tile's margin is.
    """

    points: NDArray[np.float32]
    features: NDArray[np.float32]
    cells: NDArray[np.int64] | None
    slots: NDArray[np.int64]


def in_runs[T](items: Iterable[T], size: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Each run ends with the item that brings its size to `enough`, so none is made early."""
    run: list[T] = []
    total = 0
    for item in items:
        run.append(item)
        total += size(item)
        if total >= enough:
            yield run
            run, total = [], 0
    if run:
        yield run


class Prepared(ABC):
    """A shape that has passed a model's checks. Iterating makes its samples, one at a time.

    Attributes:
        slots: how many separate answers the samples add up to.
        sums_logits: whether the tally adds logits, instead of probabilities.
        averages: whether a slot can have several votes, of which it takes the mean.
        trusts_certainty: whether a sample counts for more, the further its scores are from flat.
        notes: what was assumed or estimated.
    """

    slots: int
    sums_logits: bool = False
    averages: bool = True
    trusts_certainty: bool = False
    notes: list[str]

    @property
    def count(self) -> int:
        """How many samples iterating will give."""
        return 1

    @abstractmethod
    def __iter__(self) -> Iterator[Sample]: ...

    def groups(self) -> Iterator[Sequence[Sample]]:
        """The same samples, in runs that always share a batch."""
        return ([sample] for sample in self)

    def makers(self) -> Iterator[Callable[[], Sequence[Sample]]]:
        """For each group, a call that makes it on any thread; none if they must be made in turn."""
        return iter(())

    @abstractmethod
    def carry(self, probabilities: Tensor, on: On) -> Labels:
        """Label every vertex or face of the file, from (slots, classes) probabilities.

        A row that has no position, or that the file withholds, gets -1 with confidence 0.
        """


def _certainty(logarithms: Tensor) -> float:
    """1 for flat probabilities, and rising steeply as classes are ruled out."""
    divergence = -float(logarithms.mean()) - math.log(logarithms.shape[1])
    return math.exp(min(_STEEPNESS * divergence, _LARGEST_EXPONENT))


@kernel()
def _add_rows(sums: Any, votes: Any, slots: Any, answers: Any, weight: float) -> None:
    for row, slot in enumerate(slots):
        for column in range(sums.shape[1]):
            sums[slot, column] += np.float32(weight) * answers[row, column]
        if len(votes):
            votes[slot, 0] += np.float32(weight)


class Tally:
    """Sums the answers to a shape's samples, which may come in any order."""

    def __init__(self, prepared: Prepared, classes: int, whole_shape: bool) -> None:
        self._sums_logits = prepared.sums_logits
        self._whole_shape, self._trusts_certainty = whole_shape, prepared.trusts_certainty
        rows = 1 if whole_shape else prepared.slots
        self.sums = np.zeros((rows, classes), np.float32)
        self._votes = np.zeros((rows if prepared.averages else 0, 1), np.float32)

    def add(self, sample: Sample, logits: Tensor) -> None:
        """Count a sample's logits: one row for a whole shape, else one for each of its points."""
        slots = kernel_input(_WHOLE if self._whole_shape else sample.slots, np.int64)
        answers, weight = logits[: len(slots)], 1.0
        if answers.shape != (len(slots), self.sums.shape[1]):
            raise ValueError(f"logits of shape {tuple(logits.shape)} do not fit the sample")
        if not self._sums_logits:
            answers = answers.log_softmax(dim=1)
            weight = _certainty(answers) if self._trusts_certainty else 1.0
            answers.exp_()
        _add_rows(self.sums, self._votes, slots, kernel_input(answers.numpy(), np.float32), weight)

    def add_all(self, samples: Iterable[Sample], logits: Iterable[Tensor]) -> None:
        for sample, answer in zip(samples, logits, strict=True):
            self.add(sample, answer)

    def probabilities(self) -> Tensor:
        """Each slot's mean answer."""
        means = torch.from_numpy(self.sums / self._votes if len(self._votes) else self.sums)
        return means.softmax(dim=1) if self._sums_logits else means
