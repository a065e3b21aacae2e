"""Labelled data on disk: class folders, or files that carry a label for each vertex or face."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ..geometry import InputError, Shape, read
from ..geometry.files import shape_files
from ..geometry.samples import On
from ..models.networks import Task
from .legend import CLASSES_FILE, Legend, class_lines, read_legend


@dataclass(frozen=True)
class Example:
    """A file, and the data set's class ids that it can have: its own class, or its parts."""

    path: Path
    class_ids: range
    legend: Legend | None = field(default=None, compare=False)

    def matches(self, pattern: str) -> bool:
        return fnmatch(self.path.as_posix(), f"*/{pattern}")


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
    label_field: str = "label"
    grouped: bool = False

    def read_each(self, use: Callable[[Labelled], object], title: str = "Reading") -> None:
        """Hand each file to `use`, with a progress bar. An input error names its file."""
        for example in tqdm(self.examples, title, unit="file", leave=False, disable=None):
            with naming(example.path):
                use(self._read(example))

    def _read(self, example: Example) -> Labelled:
        shape = read(example.path)
        if example.legend is None:
            return Labelled(example, shape, None, np.array(example.class_ids))
        for on in ("faces", "points"):
            fields = shape.face_fields if on == "faces" else shape.fields
            for name, values in fields.items():
                if name.lower() == self.label_field.lower():
                    places = example.legend.positions(_whole_numbers(name, values))
                    ids = np.where(places < 0, -1, places + example.class_ids.start)
                    return Labelled(example, shape, on, ids)
        raise InputError("missing_feature", f"no vertex or face property {self.label_field!r}")

    def split_by_name(self, patterns: tuple[str, ...]) -> tuple["Dataset", "Dataset"]:
        """Training files, and those whose paths end as one of the patterns does."""
        return self._apart({e for e in self.examples if any(map(e.matches, patterns))})

    def repeated(self, counts: Mapping[str, int]) -> "Dataset":
        """With each file as many times as the first pattern that it matches says."""
        examples: list[Example] = []
        for example in self.examples:
            examples += [example] * next((n for p, n in counts.items() if example.matches(p)), 1)
        return replace(self, examples=tuple(examples))

    def split(self, share: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """Training and validation files; each class or group gives up the same share."""
        kinds: dict[range, list[Example]] = defaultdict(list)
        for example in self.examples:
            kinds[example.class_ids].append(example)
        random = np.random.default_rng(seed)
        held_out: set[Example] = set()
        for kind in kinds.values():
            count = min(max(round(share * len(kind)), 1), len(kind) - 1)
            held_out.update(kind[at] for at in random.permutation(len(kind))[:count])
        return self._apart(held_out)

    def _apart(self, held_out: set[Example]) -> tuple["Dataset", "Dataset"]:
        return (
            replace(self, examples=tuple(e for e in self.examples if e not in held_out)),
            replace(self, examples=tuple(e for e in self.examples if e in held_out)),
        )


def _whole_numbers(name: str, values: NDArray[np.generic]) -> NDArray[np.int64]:
    numbers = values.astype(np.float64)
    if values.ndim != 1 or not (np.isfinite(numbers) & (numbers == np.floor(numbers))).all():
        raise InputError("bad_row", f"{name} must hold one whole number a row")
    return numbers.astype(np.int64)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Says which of many files an input error is about."""
    try:
        yield
    except InputError as error:
        raise type(error)(error.cause, f"{path}: {error}") from None


def _part_sets(
    sets: dict[str, Path], label_field: str | None, given: Legend | None, ignore: tuple[int, ...]
) -> Dataset:
    classes: list[str] = []
    examples: list[Example] = []
    for prefix, folder in sets.items():
        if given is None and not (folder / CLASSES_FILE).is_file():
            raise InputError("bad_parameter", f"{folder} needs a {CLASSES_FILE}")
        legend = (given or read_legend(folder / CLASSES_FILE)).without(ignore)
        class_ids = range(len(classes), len(classes) + len(legend.codes))
        classes += [prefix + name for name in legend.codes]
        examples += [Example(path, class_ids, legend) for path in shape_files(folder)]
    field = label_field or "label"
    return Dataset("segmentation", tuple(classes), tuple(examples), field, len(sets) > 1)


def find_dataset(
    root: Path,
    label_field: str | None = None,
    legend: Legend | None = None,
    ignore: tuple[int, ...] = (),
) -> Dataset:
    """Work out a data folder's task, classes and files; docs/training.md has the layouts."""
    if not root.is_dir():
        raise InputError("bad_parameter", f"{root} is not a folder")
    by_folder: dict[str, list[Path]] = defaultdict(list)
    loose = []
    for path in shape_files(root):
        top, *below = path.relative_to(root).parts
        (by_folder[top] if below else loose).append(path)
    if loose and by_folder:
        raise InputError(
            "bad_parameter",
            f"{root} has both shapes of its own ({loose[0].name}) and folders of them "
            f"({next(iter(by_folder))}); keep class folders, or labelled files, but not both",
        )
    if loose:
        return _part_sets({"": root}, label_field, legend, ignore)
    if not by_folder:
        raise InputError("no_points", f"{root} holds no file of a format that is read")
    if any((root / name / CLASSES_FILE).is_file() for name in by_folder):
        return _part_sets(
            {f"{name}/": root / name for name in by_folder}, label_field, legend, ignore
        )
    if label_field or legend:
        return _part_sets({"": root}, label_field, legend, ignore)

    listed = root / CLASSES_FILE
    classes = class_lines(listed) if listed.is_file() else list(by_folder)
    examples: list[Example] = []
    for name, paths in by_folder.items():
        if name not in classes:
            raise InputError("bad_parameter", f"{listed} does not name the class folder {name!r}")
        class_id = classes.index(name)
        examples += [Example(path, range(class_id, class_id + 1)) for path in paths]
    return Dataset("classification", tuple(classes), tuple(examples))
