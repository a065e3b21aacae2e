"""A made-up airborne scan: sloping ground (0), trees (1) and houses with pitched roofs (2)."""

import numpy as np


def village(side=150.0, density=4.0, seed=0):
    """Points in metres from the origin, and their labels."""
    random = np.random.default_rng(seed)
    x, y = random.uniform(0, side, (2, int(side**2 * density)))
    z = 0.08 * x + 1.5 * np.sin(y / 30) + random.normal(0, 0.02, len(x))
    u, v = x % 25 - 12.5, y % 25 - 12.5
    has_house = (x // 25 + y // 25) % 2 == 0
    roof = has_house & (np.abs(u) < 6) & (np.abs(v) < 4.5)
    crown = ~has_house & (np.hypot(u, v) < 5) & (random.random(len(x)) < 0.75)
    z += roof * (6.5 - 0.6 * np.abs(v))
    z += crown * (np.sqrt(np.maximum(25 - u**2 - v**2, 0)) * random.uniform(-0.5, 1.2, len(x)) + 7)
    return np.stack([x, y, z], axis=1), crown + 2 * roof
