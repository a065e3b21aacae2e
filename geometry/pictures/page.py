"""Lays out the picture: the figure on the left, and its legend on the right."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from .text import write

_LEGEND_WIDTH, _PADDING = 440, 36
_INK, _FAINT, _TRACK, _PANEL = "#1b2230", "#5f6b7c", "#dfe3ea", "#f4f6f9"
_HEAD = 124  # pixels above the entries
_ROW, _TIGHT_ROW = 62, 30  # with a bar and without
_SMOOTHING = 2


@dataclass(frozen=True)
class Entry:
    """A line of the legend. `share`, from 0 to 1, is the length of its bar."""

    name: str
    color: tuple[int, int, int]
    value: str
    share: float


@dataclass(frozen=True)
class Legend:
    """Where the entries do not all fit, those with the largest shares are listed."""

    title: str
    subtitle: str
    entries: Sequence[Entry]


def png_page(figure: Image.Image, legend: Legend) -> bytes:
    """A PNG file. Its `Description` holds the whole legend as text."""
    page = Image.new("RGB", (figure.width + _LEGEND_WIDTH, figure.height))
    page.paste(figure)
    page.paste(_panel(legend, figure.height), (figure.width, 0))
    lines = [legend.title, legend.subtitle, *(f"{e.name}: {e.value}" for e in legend.entries)]
    info, file = PngInfo(), io.BytesIO()
    info.add_itxt("Description", "\n".join(lines).encode(errors="backslashreplace").decode())
    page.save(file, "png", pnginfo=info)
    return file.getvalue()


def _panel(legend: Legend, height: int) -> Image.Image:
    k = _SMOOTHING  # Pillow draws shapes with hard edges, so all is drawn larger and reduced.
    panel = Image.new("RGB", (k * _LEGEND_WIDTH, k * height), _PANEL)
    draw = ImageDraw.Draw(panel)
    left, right = k * _PADDING, k * (_LEGEND_WIDTH - _PADDING)
    write(draw, (left, k * 64), legend.title, k * 32, _INK, right - left, strong=True)
    write(draw, (left, k * 96), legend.subtitle, k * 19, _FAINT, right - left)

    entries, room = list(legend.entries), height - _HEAD - _PADDING // 2
    with_bars = len(entries) * _ROW <= room
    if len(entries) * _TIGHT_ROW > room:
        ranked = sorted(range(len(entries)), key=lambda at: -entries[at].share)
        entries = [entries[at] for at in sorted(ranked[: room // _TIGHT_ROW - 1])]
    y, size = k * (_HEAD + 4), k * (22 if with_bars else 19)
    for entry in entries:
        y += k * _TIGHT_ROW
        draw.rounded_rectangle((left, y - k * 17, left + k * 18, y + k), k * 5, entry.color)
        taken = write(draw, (right, y), entry.value, size - 2 * k, _FAINT, right, from_right=True)
        write(draw, (left + k * 30, y), entry.name, size, _INK, right - left - taken - k * 44)
        if with_bars:
            top, bottom, end = y + k * 12, y + k * 18, left + entry.share * (right - left)
            draw.rounded_rectangle((left, top, right, bottom), k * 3, _TRACK)
            draw.rounded_rectangle((left, top, max(end, left + k * 6), bottom), k * 3, entry.color)
            y += k * (_ROW - _TIGHT_ROW)
    if more := len(legend.entries) - len(entries):
        write(draw, (left, y + k * _TIGHT_ROW), f"and {more:,} more", size, _FAINT, right - left)
    return panel.reduce(k)
