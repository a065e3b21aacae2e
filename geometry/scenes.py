"""Preparation for models that see a scan whole: metres, Z up, one point a voxel in each pass."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .carry import average_labels, copy_labels
from .errors import InputError
from .features import FileFeatures
from .normals import are_present, estimate_normals, stored_normals, vertex_normals
from .rows import left_out, usable_rows
from .samples import Hints, Labels, On, Prepared, Sample
from .scale import check_count, check_extent, check_range, check_spacing
from .shape import Shape
from .specs import Anchor, ScenePreparation
from .surface import polygons
from .voxels import Voxels

MAX_PASSES = 512
_COARSE_SHIFT = 2**14  # In voxels. Within half of this, float32 keeps a thousandth of a voxel.

# The file's axes that become X, Y and Z, and their signs. Y-up turns about X, as glTF's does.
_TURNS = {
    "x": ([1, 2, 0], np.array([1, 1, 1], np.float32)),
    "y": ([0, 2, 1], np.array([1, -1, 1], np.float32)),
    "z": ([0, 1, 2], np.array([1, 1, 1], np.float32)),
}


def scene_axes(
    hints: Hints, units: tuple[float, float], scale: float = 1.0
) -> tuple[list[int], NDArray[np.float64]]:
    """The file's axes that become the model's X, Y and Z, and what each is multiplied by."""
    axes, signs = _TURNS[hints.up or "z"]
    return axes, np.multiply(np.array([units[0], *units])[axes], signs * np.float64(scale))


def _anchor(values: NDArray[Any], anchor: Anchor) -> float:
    if anchor == "mean":
        return float(values.mean(dtype=np.float64))
    if anchor == "middle":
        return float(values.min()) / 2 + float(values.max()) / 2
    return float(values.min()) if anchor == "min" else 0.0


def _balls(points: NDArray[np.float32], most: int | None) -> Iterator[NDArray[np.int64] | slice]:
    """Indexes that cover the points: all at once, or the `most` nearest to each one left over."""
    if most is None or len(points) <= most:
        yield slice(None)
        return
    covered = np.zeros(len(points), bool)
    while not covered.all():
        centre = covered.argmin()
        squared = np.square(points - points[centre]).sum(axis=1)
        squared[centre] = -1  # Clipping can leave many points in one place.
        nearest = np.argpartition(squared, most - 1)[:most]
        covered[nearest] = True
        yield nearest[np.lexsort((nearest, squared[nearest]))]


class PreparedScene(Prepared):
    """Passes over a scan, each with the next point of every voxel.

    Once every point has had a pass, each keeps its own votes. With fewer passes, the points of a
    voxel share theirs.
    """

    def __init__(
        self, shape: Shape, spec: ScenePreparation, hints: Hints, units: tuple[float, float]
    ) -> None:
        self._shape, self._spec = shape, spec
        self._columns = FileFeatures(shape, spec)
        self._usable = usable_rows(shape)
        self._rows = np.arange(len(shape.points))[self._usable]
        self.notes = [*self._columns.notes, *left_out(shape, len(self._rows))]
        self.sums_logits = spec.votes == "logits"
        check_count(len(self._rows), "usable points", spec)

        self._axes, self._factors = scene_axes(hints, units, spec.scale)
        unclipped, self._origin = self._centre()
        self._points = unclipped if spec.clip_passes else self._clip(unclipped)
        self._thinned = Voxels(self._points, spec.thin_size) if spec.thin_size else None
        if self._thinned is not None:
            kept = self._thinned.firsts
            self._points, self._rows, unclipped = (
                self._points[kept],
                self._rows[kept],
                unclipped[kept],
            )
        self._voxels = Voxels(self._points, spec.voxel_size)
        if hints.units is None:
            check_spacing(unclipped[self._voxels.firsts], len(shape.points), spec)
        if spec.frame == "sensor":
            check_range(unclipped, spec)
        check_count(len(self._voxels), f"voxels of {spec.voxel_size / spec.scale:g} m", spec)

        fullest = int(self._voxels.counts.max())
        self.passes = fullest if hints.votes == "all" else min(hints.votes, fullest)
        if self.passes > MAX_PASSES:
            raise InputError(
                "bad_parameter",
                f"votes={hints.votes} would take {self.passes} passes, since one voxel holds "
                f"{fullest} points; the limit is {MAX_PASSES}, so ask for a smaller number",
            )
        self._votes_by_point = self.passes == fullest
        self.slots = len(self._points if self._votes_by_point else self._voxels)
        self._normals = self._find_normals(hints) if "normal" in spec.features else None

    def _centre(self) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """The usable points in the model's frame, and its origin. Float64 is kept until here."""
        points, origin = np.empty((len(self._rows), 3), np.float32), np.empty(3)
        spec, step = self._spec, _COARSE_SHIFT * self._spec.voxel_size
        for axis, anchor in enumerate((spec.centre[0], *spec.centre)):
            with np.errstate(over="ignore", invalid="ignore"):
                values = self._shape.points[self._usable, self._axes[axis]] * self._factors[axis]
                origin[axis] = _anchor(values, anchor)
                if anchor == "none" and spec.pass_centre[axis // 2] != "none" and not spec.clip:
                    # Each pass is centred too late for float32. Whole voxels keep the lattice.
                    origin[axis] = step * np.round(_anchor(values, "middle") / step)
                values -= origin[axis]
            check_extent(values, spec)
            points[:, axis] = values
        return points, origin

    def _clip(self, points: NDArray[np.float32]) -> NDArray[np.float32]:
        if self._spec.clip is None:
            return points
        low, high = np.array(self._spec.clip, np.float32).reshape(2, 3)
        return points.clip(low, high)

    def _find_normals(self, hints: Hints) -> NDArray[np.float32]:
        normals = stored_normals(self._shape, self._rows)
        if normals is None and self._shape.face_count:
            normals = vertex_normals(self._shape)[self._rows]
            if are_present(normals):
                self.notes.append("Normals were taken from the faces.")
        if normals is not None and are_present(normals):
            return normals[:, self._axes] * np.sign(self._factors, dtype=np.float32)

        # One point a voxel, so that the fit covers the same area however dense the scan is.
        points = self._points[self._voxels.firsts]
        if hints.viewpoint is not None:
            name = "viewpoint"
            place = np.array(hints.viewpoint)[self._axes] * self._factors - self._origin
        elif self._spec.frame == "sensor":
            name, place = "sensor", np.zeros(3)
        else:
            name, place = "middle of the scene", points.mean(axis=0, dtype=np.float64)
            place[2] = np.percentile(points[:, 2], [1, 99]).mean()  # Floors outweigh ceilings.
            place[2] += self._spec.voxel_size  # Level ground faces up.
        self.notes.append(f"Normals were estimated, and turned towards the {name}.")
        return estimate_normals(points, place)[self._voxels.of_point]

    @property
    def first_rows(self) -> NDArray[np.int64]:
        """The file's row of each slot's point, or of its voxel's first."""
        return self._rows if self._votes_by_point else self._rows[self._voxels.firsts]

    @property
    def count(self) -> int:
        most = self._spec.ball_points
        if most is None or len(self._voxels) <= most:
            return self.passes
        passes = (self._points[self._voxels.members(turn)] for turn in range(self.passes))
        return sum(1 for points in passes for _ in _balls(points, most))

    def __iter__(self) -> Iterator[Sample]:
        cells = self._voxels.cells()
        for turn in range(self.passes):
            members = self._voxels.members(turn)
            slots = members if self._votes_by_point else np.arange(len(members))
            for ball in _balls(self._points[members], self._spec.ball_points):
                yield self._sample(members[ball], cells[ball], slots[ball])

    def _sample(
        self, members: NDArray[np.int64], cells: NDArray[np.int64], slots: NDArray[np.int64]
    ) -> Sample:
        spec, points, rows = self._spec, self._points[members], self._rows[members]
        if spec.clip_passes:
            points = self._clip(points)
        for axis, anchor in enumerate((spec.pass_centre[0], *spec.pass_centre)):
            points[:, axis] -= _anchor(points[:, axis], anchor)
        normals = None if self._normals is None else self._normals[members]
        features = self._columns.assemble(points, normals, lambda values: values[rows])
        return Sample(points, features, cells, slots)

    def carry(self, probabilities: Tensor, on: On) -> Labels:
        own = np.arange(self.slots) if self._votes_by_point else self._voxels.of_point
        slots = np.full(len(self._shape.points), -1)
        slots[self._usable] = own if self._thinned is None else own[self._thinned.of_point]
        if on == "points":
            return copy_labels(probabilities, slots)
        corners, offsets = polygons(self._shape)
        return average_labels(probabilities, slots[corners], offsets)
