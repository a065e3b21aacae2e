"""The colours of classes that have been given none."""

import colorsys

# Muted, so that shading shows, and with no grey, which is for rows without a label.
_FIRST = (
    *("#4c86c6", "#ee9a3f", "#5aab67", "#d95f5c", "#9673c4", "#4fbfb8", "#e8cd58", "#e890bb"),
    *("#9c6b48", "#b0d67a", "#9ccbf0", "#33508c", "#f5bfa0", "#2c7560", "#963a62", "#cdb6ea"),
    *("#8a8f35", "#a8e3c8", "#b5481f", "#5c3f80"),
)
_SHADES = (0.45, 0.50), (0.72, 0.55), (0.58, 0.40), (0.34, 0.45)  # lightness and saturation


def distinct_colors(count: int) -> tuple[str, ...]:
    """Past the first twenty, hues step by the golden angle, so that neighbours differ most."""
    rest = (
        colorsys.hls_to_rgb(0.381966 * number % 1, *_SHADES[number % len(_SHADES)])
        for number in range(len(_FIRST), count)
    )
    return (*_FIRST[:count], *("#" + bytes(round(255 * v) for v in rgb).hex() for rgb in rest))
