"""Labelled files, and reading them with their labels as class ids."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ..geometry import InputError, Shape, read
from ..geometry.samples import On
from ..models.hints import Units
from ..models.networks import Task
from ..models.validation import Record
from .labels import RawLabels, find_labels
from .legend import Legend


class Reading(Record):
    """What a user says about labelled files, where their layout and contents do not tell.

    Attributes:
        label_field: the vertex or face field that holds a segmentation's labels.
        labels_on: which of the two the labels belong to.
        classes: each class's labels in the files, in place of the data's own list.
        ignore: labels that are neither learnt nor scored.
        columns, units: as for an upload.
    """

    task: Task | None = None
    label_field: str | None = None
    labels_on: On | None = None
    classes: dict[str, tuple[int, ...]] | None = None
    ignore: tuple[int, ...] = ()
    columns: str | None = None
    units: Units | None = None


class Strip(NamedTuple):
    """The part of a file from `low` up to `high` along an axis."""

    axis: int
    low: float
    high: float


@dataclass(frozen=True)
class Example:
    """A file, and the data set's class ids that it can have: its own class, or its parts.

    Attributes:
        beside: the file of its labels, if it has one.
        legend: what a segmentation's labels mean.
        strip: if set, the file's other rows are withheld.
    """

    path: Path
    class_ids: range = range(0)
    beside: Path | None = None
    legend: Legend | None = field(default=None, compare=False)
    strip: Strip | None = None

    def matches(self, pattern: str) -> bool:
        """Whether its path ends as the pattern does."""
        return fnmatch(f"/{self.path.as_posix()}", f"*/{pattern}")

    def shape(self, reading: Reading) -> Shape:
        shape = read(self.path, columns=reading.columns)
        if reading.units:
            shape = replace(shape, units=(reading.units, reading.units))
        if self.strip:
            along = shape.points[:, self.strip.axis]
            outside = (along < self.strip.low) | (along >= self.strip.high)
            skipped = outside if shape.skipped is None else outside | shape.skipped
            shape = replace(shape, skipped=skipped)
        return shape

    def labels(self, shape: Shape, reading: Reading) -> RawLabels:
        """A row that the file withholds has the label -1."""
        found = find_labels(shape, self.beside, reading.label_field, reading.labels_on)
        if found.on == "points" and shape.skipped is not None:
            found.codes[shape.skipped] = -1
        return found


class Labelled(NamedTuple):
    """A file as read. `labels` are class ids, or -1; where `on` is None, the one of the shape."""

    example: Example
    shape: Shape
    on: On | None
    labels: NDArray[np.int64]


@dataclass(frozen=True)
class Dataset:
    """`grouped` data joins several sets of parts, and names its classes `set/part`."""

    task: Task
    classes: tuple[str, ...]
    examples: tuple[Example, ...]
    reading: Reading = field(default_factory=Reading)
    grouped: bool = False

    @property
    def legend(self) -> Legend | None:
        """What the labels mean, if that is the same in every file."""
        return None if self.grouped else self.examples[0].legend

    def read_each(self, use: Callable[[Labelled], object], title: str = "Reading") -> None:
        """Hand each file to `use`, with a progress bar. An input error names its file."""
        for example in with_progress(self.examples, title):
            with naming(example.path):
                use(self._read(example))

    def _read(self, example: Example) -> Labelled:
        shape = example.shape(self.reading)
        if example.legend is None:
            return Labelled(example, shape, None, np.array(example.class_ids))
        on, codes, _ = example.labels(shape, self.reading)
        places = example.legend.positions(codes)
        ids = np.where(places < 0, -1, places + example.class_ids.start)
        return Labelled(example, shape, on, ids)

    def only(self, examples: Iterable[Example]) -> "Dataset":
        return replace(self, examples=tuple(examples))

    def at_most(self, count: int) -> "Dataset":
        """Files evenly spread over the list."""
        places = np.linspace(0, len(self.examples) - 1, min(count, len(self.examples)))
        return self.only(self.examples[round(place)] for place in places)

    def repeated(self, counts: Mapping[str, int]) -> "Dataset":
        """With each file as many times as the first pattern that it matches says."""
        examples: list[Example] = []
        for example in self.examples:
            examples += [example] * next((n for p, n in counts.items() if example.matches(p)), 1)
        return self.only(examples)


def with_progress(examples: Iterable[Example], title: str) -> Iterable[Example]:
    return tqdm(examples, title, unit="file", leave=False, disable=None)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Says which of many files an input error is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(error.cause, f"{path}: {error}") from None
