"""What the numbers in labelled files mean."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..geometry import InputError

CLASSES_FILE = "classes.txt"
_IGNORED_NAMES = ("-", "ignore", "ignored")
_CODED_LINE = re.compile(r"(-?\d+(?:\s*,\s*-?\d+)*)(?:\s*[:=,;]\s*|\s+)(\S.*)")
# The standard classes of LAS 1.4. Points of class 0 were never classified.
_ASPRS_NAMES = {
    1: "unclassified", 2: "ground", 3: "low_vegetation", 4: "medium_vegetation",
    5: "high_vegetation", 6: "building", 7: "low_noise", 9: "water", 10: "rail",
    11: "road_surface", 13: "wire_guard", 14: "wire_conductor", 15: "transmission_tower",
    16: "wire_connector", 17: "bridge_deck", 18: "high_noise", 19: "overhead_structure",
    20: "ignored_ground", 21: "snow", 22: "temporal_exclusion",
}  # fmt: skip


@dataclass(frozen=True)
class Legend:
    """Each class's codes. A negative code that is not listed is ignored too.

    Attributes:
        origin: where it was stated, for messages.
    """

    codes: Mapping[str, Sequence[int]]
    ignored: tuple[int, ...] = ()
    origin: str = field(default=CLASSES_FILE, compare=False)

    def __post_init__(self) -> None:
        listed = [code for codes in self.codes.values() for code in codes]
        if not self.codes:
            raise InputError("bad_parameter", f"{self.origin} leaves no class")
        if len(set(listed)) != len(listed):
            twice = next(code for code in listed if listed.count(code) > 1)
            raise InputError("bad_parameter", f"{self.origin} lists the label {twice} twice")

    def without(self, ignored: Iterable[int]) -> "Legend":
        """With more codes ignored. A class that is left with none goes."""
        ignored = {*self.ignored, *ignored}
        left = {name: [c for c in own if c not in ignored] for name, own in self.codes.items()}
        kept = {name: own for name, own in left.items() if own}
        return Legend(kept, tuple(sorted(ignored)), self.origin)

    def coarsens(self, other: "Legend") -> bool:
        """Whether it merges or ignores codes, and is otherwise the same scheme as the other."""
        merges = self.ignored or any(len(own) > 1 for own in self.codes.values())
        shared = self.codes.keys() & other.codes.keys()
        agrees = all({*other.codes[name]} <= {*self.codes[name]} for name in shared)
        return bool(merges and shared and agrees)

    def positions(self, labels: NDArray[np.int64]) -> NDArray[np.int64]:
        """The place of each label's class in `codes`, or -1 where it is ignored."""
        places = {code: at for at, own in enumerate(self.codes.values()) for code in own}
        places |= dict.fromkeys(self.ignored, -1)
        found, inverse = np.unique(labels, return_inverse=True)
        for code in found.tolist():
            if code >= 0 and code not in places:
                raise InputError(
                    "bad_row",
                    f"it has the label {code}, which {self.origin} does not name; "
                    f"name it, or pass --ignore {code}",
                )
        return np.array([places.get(code, -1) for code in found.tolist()], np.int64)[inverse]


def found_legend(codes: list[int], asprs: bool) -> Legend:
    """Each code is a class, named by its number or by the LAS standard."""
    names = _ASPRS_NAMES if asprs else {}
    legend = Legend({names.get(code, str(code)): (code,) for code in codes}, origin="the data")
    return legend.without([0] if asprs else [])


def class_lines(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError("bad_parameter", f"{path} is not UTF-8 text") from None
    return [line.strip() for line in lines if line.strip()]


def read_legend(path: Path) -> Legend:
    """Lines of `code name`, where a repeated name merges codes; or of names, for 0, 1 and so on."""
    lines = class_lines(path)
    matches = [match for line in lines if (match := _CODED_LINE.fullmatch(line))]
    if len(matches) == len(lines):
        pairs = [(int(code), match[2]) for match in matches for code in match[1].split(",")]
    elif 2 * len(matches) > len(lines):
        odd = next(line for line in lines if not _CODED_LINE.fullmatch(line))
        raise InputError("bad_parameter", f"{path}: most lines are `code name`, but not {odd!r}")
    else:
        pairs = list(enumerate(lines))
    codes: dict[str, list[int]] = {}
    ignored = []
    for code, name in pairs:
        (ignored if name.lower() in _IGNORED_NAMES else codes.setdefault(name, [])).append(code)
    return Legend(codes, tuple(ignored), str(path))
