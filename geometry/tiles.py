"""Preparation for tiled scene models: samples of a bounded size, however far the scan reaches."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .carry import average_labels, best_labels
from .features import FileFeatures
from .rows import left_out, probe_rows, usable_rows
from .samples import Hints, Labels, On, Prepared, Sample, in_runs
from .scale import check_count, check_scatter, check_tile_spacing
from .scenes import scene_axes
from .shape import Shape
from .specs import ScenePreparation
from .surface import polygons
from .surroundings import surroundings
from .tiling import Tiling, bulk_start
from .voxels import Voxels

_REACH = 2**14  # Voxels above or below a tile's floor. What is farther is seen at this distance.
_CELLAR = 16  # Voxels below the floor that have cells of their own.
_NUDGE = 3.7e-4  # Voxels. Keeps the lattice off the steps that files round their coordinates to.
# A pass has a fixed cost of about a thousand points' time, so smaller tiles than this share one.
_PASS_POINTS = 4096


def tile_sample(
    places: NDArray[np.float64],
    rows: NDArray[np.integer],
    own: int,
    spec: ScenePreparation,
    columns: FileFeatures,
) -> Sample:
    """The sample of a tile's points, whose first `own` vote in the slots that are their `rows`.

    `places` has x and y from the margin's low corner, and is overwritten.
    """
    places[:, 2] -= bulk_start(places[:, 2], spec.margin)
    places[:, 2] += _NUDGE * spec.voxel_size
    places /= spec.voxel_size
    side = spec.window / spec.voxel_size
    in_voxels = places.clip((0, 0, -_REACH), (side, side, _REACH), out=places).astype(np.float32)
    floors = np.floor(in_voxels)
    made = {"in_voxel": 2 * (in_voxels - floors) - 1}
    if {"surface", "relief"} & {*spec.features}:
        made |= surroundings(in_voxels)
    cells = floors.astype(np.int64)
    cells[:, 2] = np.maximum(cells[:, 2] + _CELLAR, 0)
    points = (in_voxels - np.array([side / 2, side / 2, 0], np.float32)) * spec.voxel_size
    features = columns.assemble(points, None, lambda values: values[rows], made=made)
    return Sample(points, features, cells, rows[:own].astype(np.int64))


class PreparedTiles(Prepared):
    """Every point is seen, and is answered once: by its own tile, in which it has a margin around.

    A tile with too many points is dealt at random into thinner scans of the same land.

    Attributes:
        origin: a corner of the tiles' lattice, as x and y in the model's frame.
    """

    averages = False  # A slot has one vote, so counting would only take memory.

    def __init__(
        self, shape: Shape, spec: ScenePreparation, hints: Hints, units: tuple[float, float]
    ) -> None:
        assert spec.tile_size is not None
        self._shape, self._spec, self._size = shape, spec, spec.tile_size
        self._columns = FileFeatures(shape, spec)
        self._axes, self._factors = scene_axes(hints, units, spec.scale)
        self._usable = usable_rows(shape)
        self.slots = len(shape.points)
        usable = self.slots if isinstance(self._usable, slice) else len(self._usable)
        self.notes = [*self._columns.notes, *left_out(shape, usable)]
        check_count(usable, "usable points", spec)

        self.origin = np.empty(2)
        self._tiling = Tiling(self._in_tiles(0), self._in_tiles(1), spec.margin / self._size)
        own = self._tiling.sizes[:, 0]
        order = own.argsort()
        usual = int(order[np.searchsorted(own[order].cumsum(), usable / 2)])
        rows = self._tiling.rows(usual)[0][: spec.tile_points]
        voxels = self._one_a_voxel(self._file_rows(rows))
        if hints.units is None:
            check_tile_spacing(voxels, self._places(self._file_rows(probe_rows(usable))), spec)
        check_scatter(usable, len(own), spec)
        self._hands = [self._count_hands(tile) for tile in range(len(own))]

    def _in_tiles(self, axis: int) -> NDArray[np.float64]:
        """One coordinate of the usable rows. The lattice starts where the bulk of them does."""
        with np.errstate(over="ignore"):
            values = self._shape.points[self._usable, self._axes[axis]] * self._factors[axis]
        values.clip(-1e30, 1e30, out=values)
        self.origin[axis] = bulk_start(values, self._size) - _NUDGE * self._spec.voxel_size
        values -= self.origin[axis]
        values /= self._size
        return values

    def _file_rows(self, usable: NDArray[np.integer]) -> NDArray[np.integer]:
        return usable if isinstance(self._usable, slice) else self._usable[usable]

    def _places(self, rows: NDArray[np.integer]) -> NDArray[np.float64]:
        """Points in the model's frame, x and y from the lattice's origin."""
        with np.errstate(over="ignore"):
            places = self._shape.points.take(rows, axis=0).take(self._axes, axis=1) * self._factors
        places.clip(-1e30, 1e30, out=places)
        places[:, :2] -= self.origin
        return places

    def _deal(self, tile: int, hands: int) -> Iterator[tuple[NDArray[np.integer], int]]:
        """The file's rows in each hand of a tile, and how many of the first are the tile's own."""
        own, margin = self._tiling.rows(tile)
        if hands > 1:
            random = np.random.default_rng(0)
            own, margin = random.permutation(own), random.permutation(margin)
        for hand in range(min(hands, len(own))):
            # In the file's order, neighbours in space are mostly neighbours in memory.
            parts = [np.sort(rows[hand::hands]) for rows in (own, margin)]
            yield self._file_rows(np.concatenate(parts)), len(parts[0])

    def _count_hands(self, tile: int) -> int:
        """The fewest that keep a sample within its limits. One hand's voxels stand for each's."""
        spec, points = self._spec, int(self._tiling.sizes[tile].sum())
        # One to spare, since the tile's own points and its margin's are each rounded up.
        hands = -(-points // (spec.tile_points - 1))
        while points > hands * spec.tile_voxels:
            rows, _ = next(self._deal(tile, hands))
            if len(self._one_a_voxel(rows)) <= spec.tile_voxels:
                break
            hands += max(hands // 4, 1)
        return hands

    def _one_a_voxel(self, rows: NDArray[np.integer]) -> NDArray[np.float32]:
        places = self._places(rows)
        places -= np.median(places[probe_rows(len(places))], axis=0)
        points = places.clip(-1e9, 1e9, out=places).astype(np.float32)
        return points[Voxels(points, self._spec.voxel_size).firsts]

    @property
    def count(self) -> int:
        return int(np.minimum(self._hands, self._tiling.sizes[:, 0]).sum())

    def __iter__(self) -> Iterator[Sample]:
        return chain.from_iterable(self.groups())

    def groups(self) -> Iterator[Sequence[Sample]]:
        return (make() for make in self.makers())

    def makers(self) -> Iterator[Callable[[], Sequence[Sample]]]:
        dealt = (
            (tile, rows, own)
            for tile, hands in enumerate(self._hands)
            for rows, own in self._deal(tile, hands)
        )
        least = self._spec.min_points
        for run in in_runs(dealt, lambda hand: max(len(hand[1]), least), _PASS_POINTS):
            yield lambda run=run: [self._sample(*hand) for hand in run]

    def _sample(self, tile: int, rows: NDArray[np.integer], own: int) -> Sample:
        spec = self._spec
        if len(rows) < spec.min_points:
            rows = np.resize(rows, spec.min_points)
        places = self._places(rows)
        places[:, :2] -= self._tiling.places[tile] * self._size - spec.margin
        return tile_sample(places, rows, own, spec, self._columns)

    def carry(self, probabilities: Tensor, on: On) -> Labels:
        unusable = np.ones(self.slots, bool)
        unusable[self._usable] = False
        if on == "faces":
            corners, offsets = polygons(self._shape)
            return average_labels(probabilities, np.where(unusable[corners], -1, corners), offsets)
        labels, confidence = best_labels(probabilities)
        labels[unusable], confidence[unusable] = -1, 0
        return labels, confidence
