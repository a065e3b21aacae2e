"""The rows of a binary PLY file."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ReadError
from ..shape import Shape
from .columns import NORMALS, RGB, XYZ, find_names, own_copies, stack
from .limits import Limits
from .ply_header import Element, Order, Property, Table
from .scan import Bytes, as_array, lean_kernel
from .threads import in_ranges
from .words import copy_bytes, load4, load8, u64

_UNIT_COLORS = np.arange(256, dtype=np.float32) / 255


class BinaryRows:
    """Where each value of one element lies in the file. Raises if its rows are not all there."""

    def __init__(
        self,
        data: memoryview,
        start: int,
        element: Element,
        order: Order,
        as_triangles: bool = False,
    ) -> None:
        self.data, self.start, self.element = data, start, element
        self.order: Order = order
        # A row with every list empty: its size, and where each property starts in it.
        self.bare_size = 0
        self.places: dict[Property, int] = {}
        for p in element.properties:
            self.places[p] = self.bare_size
            self.bare_size += (p.dtype if p.length_dtype is None else p.length_dtype).itemsize
        self.lists, self._scalars = element.lists, element.scalars
        if element.count * self.bare_size > len(data) - start:
            # Nothing may be sized by this count. The walk below names the row if there are lists.
            self._require((len(data) - start) // self.bare_size if not self.lists else 0)
        # (lists, rows + 1): the items that each list has before each row.
        self.offsets = np.empty((len(self.lists), element.count + 1 if self.lists else 0), np.int64)
        self.end, self.uniform = start + element.count * self.bare_size, True
        self._triangles = self._plain_triangles() if as_triangles else None
        if self.lists and self._triangles is None:
            layout = np.array([self._layout(p) for p in self.lists], np.int64)
            rows, self.end, self.uniform = _walk(
                as_array(data), start, self.bare_size, layout, order == ">", self.offsets
            )
            self._require(rows)

    def _plain_triangles(self) -> tuple[NDArray[np.int64], int] | None:
        """The corners and the highest of them, in one pass, if the rows are of the usual kind."""
        p, count, step = self.lists[0], self.element.count, self.bare_size + 12
        usual = self.order == "<" and len(self.lists) == 1 and self._layout(p)[1:] == (1, 4)
        if not usual or p.dtype.kind == "f" or self.start + count * step > len(self.data):
            return None
        corners = np.empty(3 * count, np.int64)
        data, at, offsets = as_array(self.data), self.start + self.places[p], self.offsets[0]
        offsets[-1] = len(corners)
        found = in_ranges(partial(_read_triangles, data, at, step, corners, offsets), count, step)
        if min(found) < 0 or (highest := max(found)) >= 2**31:
            return None
        self.end = self.start + count * step
        return corners, highest

    def _triple(self, names: list[str], codes: tuple[str, ...]) -> tuple[int, int]:
        """Where three neighbours of one of these types start in a row, and their size; or zeros."""
        found = [self._scalars[name] for name in names]
        if not found or found[0].dtype.str[1:] not in codes:
            return 0, 0
        dtype, first = found[0].dtype, self.places[found[0]]
        wanted = [(dtype, first + dtype.itemsize * place) for place in range(3)]
        alike = [(p.dtype, self.places[p]) for p in found] == wanted
        return (first, dtype.itemsize) if alike else (0, 0)

    def usual_cloud(self) -> Shape | None:
        """The vertices in one pass, if positions, normals and colours are of the usual types."""
        groups = [find_names(self._scalars, group) for group in (XYZ, NORMALS, RGB)]
        layout = tuple(map(self._triple, groups, (("f4", "f8"), ("f4", "f8"), ("u1",))))
        if (
            self.lists
            or self.order != "<"
            or any(g and not s for g, (_, s) in zip(groups, layout, strict=True))
        ):
            return None
        count, normal_size, color_size = self.element.count, layout[1][1], layout[2][1]
        points, colors = np.empty((count, 3)), np.empty((count * color_size, 3), np.float32)
        normals = np.empty((count, 3 * normal_size), np.uint8)
        rows, step = as_array(self.data[self.start : self.end]), self.bare_size

        def fill(first: int, stop: int) -> None:
            parts = (array[first:stop].ravel() for array in (points, normals, colors))
            _read_vertices(rows[first * step :], step, layout, *parts)

        in_ranges(fill, count, step)
        fields = {
            name: self._view(p, self.start + self.places[p], count, self.bare_size)
            for name, p in self._scalars.items()
            if not any(name in group for group in groups)
        }
        return Shape(
            points,
            colors if color_size else None,
            normals.view(f"<f{normal_size}") if normal_size else None,
            own_copies(fields) if fields else {},
        )

    def _layout(self, p: Property) -> tuple[int, int, int]:
        return self.places[p], (p.length_dtype or p.dtype).itemsize, p.dtype.itemsize

    def _require(self, whole_rows: int) -> None:
        if whole_rows < self.element.count:
            where = f", in row {whole_rows + 1:,}" if whole_rows else ""
            raise ReadError(
                "truncated",
                f"the file ends at byte {len(self.data):,}{where}; "
                f"the header promises {self.element.count:,} {self.element.name} rows",
            )

    def bounds(self) -> NDArray[np.int64]:
        """(rows + 1,): the byte at which each row starts, and the element's end."""
        bounds = self.start + self.bare_size * np.arange(self.element.count + 1)
        for p, offsets in zip(self.lists, self.offsets, strict=True):
            bounds += offsets * p.dtype.itemsize
        return bounds

    def table(self, corners: Property | None, limits: Limits) -> Table:
        """Every scalar property, and the list `corners` if there is one."""
        rows = 1 if self.uniform else self.element.count
        wanted = {p: name for name, p in self._scalars.items()}
        starts = np.array([self.start]) if self.uniform else self.bounds()[:-1]
        table, lists = Table(self.end, {}), iter(self.offsets)
        for p, place in self.places.items():
            if p.length_dtype is None:
                table.scalars[wanted[p]] = self._values(p, starts + place)
                continue
            offsets = next(lists)
            if p == corners and self._triangles:
                items, highest = self._triangles
                table = table._replace(corners=items, offsets=offsets, highest=highest)
            elif p == corners:
                limits.check(corners=int(offsets[-1]))
                items = self._items(p, starts + place + p.length_dtype.itemsize, offsets)
                table = table._replace(corners=items, offsets=offsets)
            starts = starts + np.diff(offsets[: rows + 1]) * p.dtype.itemsize
        return table

    def _view(self, p: Property, start: int, count: int, step: int) -> NDArray[Any]:
        return np.ndarray(count, p.dtype.newbyteorder(self.order), self.data, start, (step,))

    def _gather(self, p: Property, positions: NDArray[np.int64]) -> NDArray[Any]:
        return self._view(p, 0, len(self.data) - p.dtype.itemsize + 1, 1)[positions]

    def _values(self, p: Property, positions: NDArray[np.int64]) -> NDArray[Any]:
        """One value a row. Rows of one size need only the first row's position, and no copy."""
        if not self.uniform:
            return self._gather(p, positions)
        count = self.element.count
        return self._view(p, positions[0], count, (self.end - self.start) // count)

    def _items(
        self, p: Property, firsts: NDArray[np.int64], offsets: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        size = p.dtype.itemsize
        if self.uniform and 0 < offsets[1] <= 8:  # triangles or quads: one column a corner
            columns = [self._values(p, firsts + size * item) for item in range(offsets[1])]
            return stack(columns, np.int64).ravel()
        if self.uniform:
            firsts = firsts + self.bounds()[:-1] - self.start
        positions = np.repeat(firsts - offsets[:-1] * size, np.diff(offsets))
        positions += np.arange(0, len(positions) * size, size)
        return self._gather(p, positions).astype(np.int64)


@lean_kernel
def _read_vertices(
    data: Bytes,
    step: int,
    layout: tuple[tuple[int, int], ...],
    points: NDArray[np.float64],
    normals: Bytes,
    colors: NDArray[np.float32],
) -> None:
    """Fill the flat arrays. `layout` has the place in a row and the size of each one's values."""
    (xyz, size), (normal, normal_size), (rgb, color_size) = layout
    if step == 12:  # nothing else in the rows: this runs in SIMD lanes
        for value in range(len(points)):
            points[value] = np.uint32(load4(data, 4 * value)).view(np.float32)
        return
    for row in range(len(points) // 3):
        at = row * step
        for axis in range(3):
            if size == 4:
                value = np.uint32(load4(data, at + xyz + 4 * axis)).view(np.float32)
            else:
                value = np.uint64(load8(data, at + xyz + 8 * axis)).view(np.float64)
            points[u64(3 * row + axis)] = value
        if normal_size:
            copy_bytes(data, at + normal, 3 * normal_size, normals, row * 3 * normal_size)
        if color_size:
            for channel in range(3):
                colors[u64(3 * row + channel)] = _UNIT_COLORS[data[u64(at + rgb + channel)]]


@lean_kernel
def _read_triangles(
    data: Bytes,
    at: int,
    step: int,
    corners: NDArray[np.int64],
    offsets: NDArray[np.int64],
    first: int,
    stop: int,
) -> int:
    """Fill rows of the arrays and return their highest corner, or -1 if one is no triangle."""
    highest: Any = 0
    at += first * step
    for row in range(first, stop):
        if data[u64(at)] != 3:
            return -1
        a, b, c = load4(data, at + 1), load4(data, at + 5), load4(data, at + 9)
        corners[u64(3 * row)], corners[u64(3 * row + 1)], corners[u64(3 * row + 2)] = a, b, c
        offsets[u64(row)], at = 3 * row, at + step
        highest = max(highest, np.int64(max(a, b, c)))
    return highest


@lean_kernel
def _walk(
    data: Bytes,
    at: int,
    bare_size: int,
    layout: NDArray[np.int64],
    big_endian: bool,
    offsets: NDArray[np.int64],
) -> tuple[int, int, bool]:
    """Fill `offsets`. Return the whole rows found, their end, and whether all are laid out alike.

    `layout` has each list's place in a bare row, the size of its length and that of an item.
    """
    uniform = True
    for which in range(len(layout)):
        offsets[which, 0] = 0
    for row in range(offsets.shape[1] - 1):
        if at + bare_size > len(data):
            return row, at, False
        for which in range(len(layout)):
            first, size = at + layout[which, 0], layout[which, 1]
            length = np.int64(data[np.uint64(first if big_endian else first + size - 1)])
            for byte in range(1, size):
                length = min(length, len(data)) << 8  # a wild length stays too long, never wraps
                length |= data[first + byte if big_endian else first + size - 1 - byte]
            at += length * layout[which, 2]
            if at + bare_size > len(data):
                return row, at, False
            offsets[which, row + 1] = offsets[which, row] + length
            uniform &= length == offsets[which, 1]
        at += bare_size
    return offsets.shape[1] - 1, at, uniform
