"""Draws a labelled shape as a PNG file, on the CPU. Import it only when a picture is wanted."""

from .page import Entry, Legend, png_page
from .rendering import TooMuchOverdraw, render

__all__ = ["Entry", "Legend", "TooMuchOverdraw", "png_page", "render"]
