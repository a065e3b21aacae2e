"""Readies a shape for being looked at, in a picture or in the browser."""

from .figure import MAX_POINTS, Figure, figure_of

__all__ = ["MAX_POINTS", "Figure", "figure_of"]
