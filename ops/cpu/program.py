"""Runs a list of steps, such as a whole network, in one call that holds no GIL.

A step makes a value, which is a row of numbers for each row of some level. Steps that follow each
other on one level form a phase: a tile of rows passes through all of them while it is in the
cache, and a value that never leaves its phase takes only a tile's memory. Threads claim tiles as
they come, so one that is slow to start holds nobody up. No result depends on the tiling.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from numpy.typing import NDArray

from ..jit import kernel
from .blocks import Floats, aligned, whole
from .raw import call, count_up, counted, give_way
from .threads import Parallel

Rows = NDArray[np.int64]

STEP_ROWS = 96  # The most rows that a kernel is given at once.
_FEW = 24  # With no more rows than this a thread, threads share out each step's columns.
_GRAIN = 4_000_000  # Multiplications that make a thread worth waking.
_ONE_BLOCK = 4_000_000  # float32; malloc maps very large blocks afresh, to be faulted in again.
_OPERANDS, _SIZES = 6, 8
# The columns of a program's table, which has a row for each step.
_KERNEL, _WEIGHTS, _LEVEL, _GATHERED, _PHASE_END, _PANELS, _FIRST_OPERAND = range(7)
_FIRST_SIZE = _FIRST_OPERAND + _OPERANDS
# A kernel's frame holds these, then the addresses of its result and of its inputs.
WEIGHTS, SCRATCH, SOURCES, PANEL_NUMBER, OPERANDS = range(5)


class Step(NamedTuple):
    """A kernel with its packed weights.

    Attributes:
        kernel: `(first, stop, frame, sizes)` makes those rows; the last two are addresses of int64.
            The frame's SOURCES counts the rows that it may gather, and PANEL_NUMBER is -1 for all
            columns.
        width: the result's columns, with padding.
        cost: about how many multiplications a row takes.
        scratch: the float32 that it needs for itself.
        panels: the runs of columns that it can make apart.
    """

    kernel: Any
    sizes: tuple[int, ...]
    width: int
    cost: int
    weights: Sequence[Floats] = ()
    scratch: int = 0
    panels: int = 1


class Value(NamedTuple):
    number: int
    level: int
    width: int


step_kernel: Callable[[Callable[[int, int, int, int], None]], Any] = kernel(_nrt=False)


def padded(matrix: Floats, width: int, height: int | None = None) -> Floats:
    """With zeros added on the right and below."""
    shape = len(matrix) if height is None else height, width
    if matrix.shape == shape:
        return matrix
    larger = np.zeros(shape, np.float32)
    larger[: len(matrix), : matrix.shape[1]] = matrix
    return larger


def address(array: NDArray[Any]) -> int:
    return array.ctypes.data


def _aligned(count: int) -> tuple[Floats, int]:
    """Memory that starts on a cache line, and its address."""
    memory = aligned(count)
    return memory, address(memory)


def _allocate(sizes: list[int]) -> tuple[Any, Sequence[int]]:
    """Memory for buffers of whole cache lines, and their addresses."""
    if sum(sizes) > _ONE_BLOCK:
        blocks = [_aligned(size) for size in sizes]
        return blocks, [start for _, start in blocks]
    memory, start = _aligned(sum(sizes))
    return memory, [start + 4 * skip for skip in accumulate(sizes[:-1], initial=0)]


@cache
def _entry(step: Any) -> int:
    """A kernel's address. Calls by address keep each kernel's compilation its own."""
    compiled: Any = types.CompileResultWAP(step.get_compile_result(types.none(*[types.int64] * 4)))
    return compiled.address


@Parallel
def _work(
    part: int,
    _: int,
    parts: int,
    table: Any,
    counts: Any,
    addresses: Any,
    tile_pitches: Any,
    scratch: int,
    scratch_bytes: int,
    counters: Any,
) -> None:
    frame = np.empty(OPERANDS + _OPERANDS, np.int64)
    frame[SCRATCH] = scratch + part * scratch_bytes
    start = 0
    while start < len(table):
        count, end, panels = counts[table[start, _LEVEL]], table[start, _PHASE_END], 1
        if parts > 1 and count <= _FEW * parts:
            end, panels = start + 1, table[start, _PANELS]
        sharers = (parts + panels - 1) // panels
        tiles = (count // (STEP_ROWS * sharers) + 1) * sharers
        tile = max((count + 6 * tiles - 1) // (6 * tiles), 1) * 6
        tasks = (count + tile - 1) // tile * panels
        task = count_up(counters, 2 * start)
        while task < tasks:
            first = task // panels * tile
            shift = part * STEP_ROWS - first if count > parts * STEP_ROWS else 0
            frame[PANEL_NUMBER] = task % panels if panels > 1 else -1
            for step in range(start, end):
                frame[WEIGHTS] = table[step, _WEIGHTS]
                frame[SOURCES] = counts[table[step, _GATHERED]]
                for operand in range(_OPERANDS):
                    value = table[step, _FIRST_OPERAND + operand]
                    frame[OPERANDS + operand] = addresses[value] + shift * tile_pitches[value]
                sizes = np.int64(table.ctypes.data) + 8 * (step * table.shape[1] + _FIRST_SIZE)
                arguments = (first, min(first + tile, count), np.int64(frame.ctypes.data), sizes)
                call(table[step, _KERNEL], arguments)
            count_up(counters, 2 * start + 1)
            task = count_up(counters, 2 * start)
        while counted(counters, 2 * start + 1) < tasks:
            give_way()
        start = end


def _threads_for(cost: int) -> int:
    return max(min(torch.get_num_threads(), cost // _GRAIN), 1)


def _pack(steps: Sequence[Step]) -> tuple[Floats, list[int]]:
    """All the weights in one block, and the address of each step's."""
    sizes = [whole(sum(part.size for part in step.weights)) for step in steps]
    memory, base = _aligned(sum(sizes))
    at, starts = 0, []
    for step, size in zip(steps, sizes, strict=True):
        starts.append(base + 4 * at)
        place, at = at, at + size
        for part in step.weights:
            memory[place : place + part.size].reshape(part.shape)[...] = part
            place += part.size
    return memory, starts


def _row(
    step: Step, weights: int, level: int, gathered: int, end: int, operands: Sequence[int]
) -> list[int]:
    head = [_entry(step.kernel), weights, level, gathered, end, step.panels]
    spare_operands, spare_sizes = (
        [0] * (_OPERANDS - len(operands)),
        [0] * (_SIZES - len(step.sizes)),
    )
    return [*head, *operands, *spare_operands, *step.sizes, *spare_sizes]


def _launch(
    table: Rows, parts: int, counts: Rows, addresses: Rows, tile_pitches: Rows, scratch: int
) -> None:
    _memory, start = _aligned(parts * scratch)
    counters = np.zeros(2 * len(table), np.int64)  # for each phase, its tasks claimed and done
    arguments = (table, counts, addresses, tile_pitches, start, 4 * scratch, counters)
    _work(parts, parts, *arguments, grain=1)


def run_step(step: Step, count: int, sources: int, width: int, *inputs: NDArray[Any]) -> Floats:
    """One step by itself: `width` columns of `count` rows, gathered from `sources` rows."""
    out = np.empty((count, step.width), np.float32)
    _weights, (start,) = _pack([step])
    addresses = np.array([address(array) for array in (out, *inputs)])
    table = np.array([_row(step, start, 0, 1, 1, range(len(addresses)))])
    counts, parts = np.array([count, sources]), _threads_for(count * step.cost)
    _launch(table, parts, counts, addresses, np.zeros_like(addresses), whole(step.scratch))
    return np.ascontiguousarray(out[:, :width])


class _Line(NamedTuple):
    step: Step
    operands: tuple[Value, ...]  # the result first
    gathered: Value | None
    phase: int


class Draft:
    """A program that is being written."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.names: dict[Hashable, Value] = {}
        self.lines: list[_Line] = []
        self.phase_of: dict[Value, int] = {}

    def _new(self, level: int, width: int) -> Value:
        self.values.append(Value(len(self.values), level, width))
        return self.values[-1]

    def given(self, name: Hashable, level: int, width: int = 0) -> Value:
        """An array that each run is given under this name."""
        if name not in self.names:
            self.names[name] = self._new(level, width)
        return self.names[name]

    def add(self, step: Step, level: int, *inputs: Value, gathers: int = 0) -> Value:
        """The step reads any row of its first `gathers` inputs and its own of the rest."""
        phase = 0
        if self.lines:
            last = self.lines[-1]
            waits = any(self.phase_of.get(value) == last.phase for value in inputs[:gathers])
            phase = last.phase + (waits or level != last.operands[0].level)
        result = self._new(level, step.width)
        self.phase_of[result] = phase
        self.lines.append(_Line(step, (result, *inputs), inputs[0] if gathers else None, phase))
        return result


def _share_memory(draft: Draft, result: Value) -> list[tuple[bool, list[Value]]]:
    """Groups of values that can take turns in one buffer, and whether each holds only tiles."""
    last_use = dict(draft.phase_of)
    for line in draft.lines:
        last_use.update({value: line.phase for value in line.operands if value in last_use})
    del last_use[result]

    def clash(a: Value, b: Value) -> bool:
        return draft.phase_of[a] <= last_use[b] and draft.phase_of[b] <= last_use[a]

    buffers: list[tuple[bool, list[Value]]] = []
    # The largest first, given that a level has about a quarter of the rows of the one before.
    for value in sorted(last_use, key=lambda value: -value.width / 4**value.level):
        tiled = last_use[value] == draft.phase_of[value]
        for holds_tiles, members in buffers:
            if holds_tiles == tiled and not any(clash(value, other) for other in members):
                members.append(value)
                break
        else:
            buffers.append((tiled, [value]))
    return buffers


class Program:
    """A finished draft, whose last step makes the result. Thread-safe."""

    def __init__(self, draft: Draft) -> None:
        self._weights, self._starts = _pack([line.step for line in draft.lines])
        self._lines = [line._replace(step=line.step._replace(weights=())) for line in draft.lines]
        self._result = draft.lines[-1].operands[0]
        self._scratch = whole(max(line.step.scratch for line in draft.lines))
        self._costs = [0] * (max(value.level for value in draft.values) + 1)
        for line in draft.lines:
            self._costs[line.operands[0].level] += line.step.cost

        self._buffers: list[tuple[bool, set[tuple[int, int]]]] = []  # with levels and widths
        # Each value's place among the addresses of the buffers, the given arrays and the result.
        self._homes = np.empty(len(draft.values), np.int64)
        self._tile_pitches = np.zeros(len(draft.values), np.int64)
        for home, (tiled, members) in enumerate(_share_memory(draft, self._result)):
            self._buffers.append((tiled, {(value.level, whole(value.width)) for value in members}))
            for number, _, width in members:
                self._homes[number], self._tile_pitches[number] = home, tiled * 4 * width
        for home, value in enumerate([*draft.names.values(), self._result], len(self._buffers)):
            self._homes[value.number] = home

    @cached_property
    def _table(self) -> Rows:
        """Made by the first run, since it needs the kernels compiled."""
        ends = {line.phase: number for number, line in enumerate(self._lines, 1)}
        rows = []
        for (step, operands, gathered, phase), weights in zip(
            self._lines, self._starts, strict=True
        ):
            levels = operands[0].level, (gathered or operands[0]).level
            rows.append(_row(step, weights, *levels, ends[phase], [v.number for v in operands]))
        return np.array(rows)

    def __call__(self, counts: Sequence[int], given: Sequence[int]) -> Floats:
        """Run on levels with these numbers of rows, given the addresses of the draft's `names`."""
        parts = _threads_for(sum(map(mul, counts, self._costs)))
        held = counts, [min(count, parts * STEP_ROWS) for count in counts]
        sizes = [
            max([held[tiled][level] * width for level, width in members])
            for tiled, members in self._buffers
        ]
        _memory, buffers = _allocate(sizes)
        out = np.empty((counts[self._result.level], self._result.width), np.float32)
        homes = np.array([*buffers, *given, address(out)])
        places = np.array(counts), homes[self._homes], self._tile_pitches
        _launch(self._table, parts, *places, self._scratch)
        return out
