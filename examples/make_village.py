"""Writes village.laz beside this file: a made-up airborne scan in map coordinates."""

import datetime
from pathlib import Path

import laspy
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SIDE, PULSES = 80, 44_000  # metres, and about 7 pulses a square metre
ORIGIN = np.array([652_300.0, 6_861_200.0, 120.0])
# Centre, half length and width, height of the eaves, and heading in degrees
HOUSES = [
    (14, 27, 7, 4.5, 3.5, 8),
    (36, 28, 6, 4, 5.5, 10),
    (62, 30, 8, 5, 3.5, 100),
    (20, 55, 6, 4, 3.0, 5),
    (46, 60, 10, 5.5, 5.0, 12),
    (69, 66, 4, 3, 2.6, 100),
]
# Centre, radius and height
TREES = [
    (7, 9, 4.5, 13),
    (15, 6, 3.5, 10),
    (30, 12, 3, 8),
    (52, 9, 5, 15),
    (61, 12, 4, 12),
    (72, 7, 4.5, 14),
    (48, 26, 2.5, 7),
    (6, 66, 4, 12),
    (13, 73, 5, 16),
    (24, 72, 3.5, 11),
    (31, 52, 2, 6),
    (58, 74, 3.5, 10),
    (74, 54, 3, 9),
]
GRASS, ROAD, TILES, LEAVES = (122, 148, 84), (128, 128, 132), (176, 96, 72), (58, 104, 56)


def terrain(x: Floats, y: Floats) -> Floats:
    return 0.04 * y + 0.7 * np.sin(x / 19) + 0.4 * np.cos(y / 13)


def scan(random: np.random.Generator) -> tuple[Floats, Floats]:
    """Where each pulse comes to rest, and the colour there."""
    x, y = random.random((2, PULSES)) * SIDE
    z, colors = terrain(x, y), np.full((PULSES, 3), GRASS, float)
    from_road = y - 38 - 0.14 * x
    colors[np.abs(from_road) < 2.6] = ROAD
    for east, north, length, width, eaves, heading in HOUSES:
        turned = (x - east + 1j * (y - north)) * np.exp(-1j * np.radians(heading))
        roof = (np.abs(turned.real) < length) & (np.abs(turned.imag) < width)
        floor = terrain(np.array(east), np.array(north))
        z[roof], colors[roof] = floor + eaves + 0.7 * (width - np.abs(turned.imag[roof])), TILES
    for east, north, radius, height in TREES:
        ragged = radius * random.uniform(0.8, 1.1, PULSES)
        dome = np.sqrt((1 - (np.hypot(x - east, y - north) / ragged) ** 2).clip(0))
        hit = (dome > 0) & (random.random(PULSES) < 0.8)  # The others reach the ground.
        top = terrain(x, y) + height * (0.5 + 0.5 * dome)
        z[hit] = np.maximum(z, top - random.exponential(0.1 * height, PULSES))[hit]
        colors[hit] = LEAVES
    shades = random.integers(-2, 3, (PULSES, 1)) * 6
    return np.stack([x, y, z + random.normal(0, 0.02, PULSES)], axis=1), colors + shades


def main() -> None:
    points, colors = scan(np.random.default_rng(0))
    order = np.lexsort((points[:, 0], points[:, 1].round()))  # Scan lines compress well.
    header = laspy.LasHeader(point_format=7, version="1.4")
    header.scales, header.offsets = np.full(3, 0.01), ORIGIN
    header.creation_date = datetime.date(2027, 1, 1)
    file = laspy.LasData(header)
    file.xyz = points[order] + ORIGIN
    file.red, file.green, file.blue = (colors[order] * 257).astype(np.uint16).T
    file.return_number = file.number_of_returns = np.ones(PULSES, np.uint8)
    file.write(Path(__file__).with_name("village.laz"))


if __name__ == "__main__":
    main()
