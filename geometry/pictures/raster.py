"""Finds what is nearest at each pixel. Points are (x, y, nearness), all measured in pixels."""

import math
from typing import Any

from ...ops.jit import kernel


@kernel()
def draw_balls(points: Any, radius: float, nearness: Any, owners: Any) -> None:
    """Fill the two (height, width) images; `owners` gets each pixel's row of `points`."""
    height, width = nearness.shape
    for row in range(len(points)):
        x, y, z = points[row, 0], points[row, 1], points[row, 2]
        if not (-radius < x < width + radius and -radius < y < height + radius):
            continue
        for v in range(max(math.ceil(y - radius), 0), min(math.floor(y + radius) + 1, height)):
            for u in range(max(math.ceil(x - radius), 0), min(math.floor(x + radius) + 1, width)):
                bulge = radius**2 - (u - x) ** 2 - (v - y) ** 2
                if bulge >= 0 and z + math.sqrt(bulge) > nearness[v, u]:
                    nearness[v, u], owners[v, u] = z + math.sqrt(bulge), row


@kernel()
def draw_triangles(points: Any, triangles: Any, budget: int, nearness: Any, owners: Any) -> bool:
    """The same, where `owners` gets 3 times the triangle, plus its corner nearest the pixel.

    Gives up, and returns False, after `budget` steps: a file can stack any number of large faces.
    """
    height, width = nearness.shape
    for at in range(len(triangles)):
        a, b, c = points[triangles[at, 0]], points[triangles[at, 1]], points[triangles[at, 2]]
        area = (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])
        if abs(area) < 1e-9:
            continue
        # The weights of the corners are linear along a line of pixels, with these slopes.
        slopes = (b[1] - c[1]) / area, (c[1] - a[1]) / area, (a[1] - b[1]) / area
        top, bottom = max(min(a[1], b[1], c[1]), 0.0), min(max(a[1], b[1], c[1]), height - 1.0)
        for v in range(math.ceil(top), math.floor(bottom) + 1):
            starts = (
                (b[0] * (c[1] - v) - c[0] * (b[1] - v)) / area,
                (c[0] * (a[1] - v) - a[0] * (c[1] - v)) / area,
                (a[0] * (b[1] - v) - b[0] * (a[1] - v)) / area,
            )
            left, right = 0.0, width - 1.0
            for corner in range(3):
                if slopes[corner] > 0:
                    left = max(left, -starts[corner] / slopes[corner] - 1e-6)
                elif slopes[corner] < 0:
                    right = min(right, -starts[corner] / slopes[corner] + 1e-6)
            budget -= 1
            if left > right:
                continue
            budget -= int(right - left)
            for u in range(math.ceil(left), math.floor(right) + 1):
                p, q = starts[0] + slopes[0] * u, starts[1] + slopes[1] * u
                r = 1 - p - q
                z = p * a[2] + q * b[2] + r * c[2]
                if z > nearness[v, u]:
                    corner = 0 if p >= max(q, r) else 1 if q >= r else 2
                    nearness[v, u], owners[v, u] = z, 3 * at + corner
        if budget < 0:
            return False
    return True
