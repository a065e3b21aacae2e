"""Seeded clouds that lie on surfaces, as real ones do. Rows are in no spatial order."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]


def _box_surface(count: int, low: Points, high: Points, random: np.random.Generator) -> Points:
    size = high - low
    areas = size.prod() / size
    points = random.random((count, 3))
    points[np.arange(count), random.choice(3, count, p=areas / areas.sum())] = random.integers(
        0, 2, count
    )
    return low + points * size


def _object(count: int, random: np.random.Generator) -> Points:
    """A lumpy ring, about two units across."""
    around, through = random.uniform(0, 2 * np.pi, (2, count))
    tube = 0.25 + 0.08 * np.sin(5 * around) * np.cos(3 * through)
    reach = 0.7 + tube * np.cos(through)
    return np.stack([reach * np.cos(around), reach * np.sin(around), tube * np.sin(through)], 1)


def _room(count: int, random: np.random.Generator) -> Points:
    """Walls, floor and ceiling with ten pieces of furniture, in metres, with a scanner's noise."""
    parts = [_box_surface(count - count // 25 * 10, np.zeros(3), np.array([8.0, 6, 3]), random)]
    for _ in range(10):
        corner = random.uniform(0, [6.5, 4.5, 0])
        parts.append(
            _box_surface(count // 25, corner, corner + random.uniform(0.4, 1.5, 3), random)
        )
    return np.concatenate(parts) + random.normal(0, 0.004, (count, 3))


def _aerial(count: int, random: np.random.Generator) -> Points:
    """A 100 m tile of ground, roofs and trees, three times as dense where two strips overlap."""
    x, y = random.uniform(0, 100, (2, count))
    overlap = random.random(count) < 0.3
    x[overlap] = 40 + x[overlap] / 5
    z = 2 * np.sin(x / 17) + 3 * np.cos(y / 23) + random.normal(0, 0.03, count)
    roof = (x % 25 < 10) & (y % 30 < 12)
    tree = ~roof & (np.sin(x / 3) * np.sin(y / 4) > 0.6)
    return np.stack([x, y, z + 7 * roof + tree * random.uniform(0, 12, count)], axis=1)


KINDS: dict[str, Callable[[int, np.random.Generator], Points]] = {
    "object": _object,
    "room": _room,
    "aerial": _aerial,
}


def cloud(kind: str, count: int, seed: int = 0) -> NDArray[np.float32]:
    random = np.random.default_rng(seed)
    return random.permutation(KINDS[kind](count, random)).astype(np.float32)


def size_name(count: int) -> str:
    if count < 1000:
        return str(count)
    return f"{count // 10**6}M" if count >= 10**6 else f"{count // 1000}k"
