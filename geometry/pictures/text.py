"""Writes text in any script: in Roboto where it has the letters, else in the system's fonts."""

import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

from font_roboto import font_files
from PIL import Image, ImageDraw, ImageFont

_MAX_LETTERS = 120  # more than any line of a legend has room for
_FONT_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "$WINDIR/Fonts",
)
_UNWANTED = ("serif", "mono", "bold", "italic", "oblique", "light", "thin", "black", "condensed")


def write(
    draw: ImageDraw.ImageDraw,
    place: tuple[float, float],
    text: str,
    size: int,
    color: str,
    room: float,
    *,
    strong: bool = False,
    from_right: bool = False,
) -> float:
    """Draw one line from `place` on its baseline, shortened to `room`. Returns its width."""
    main = font_files["RobotoMedium" if strong else "Roboto"]
    letters = unicodedata.normalize("NFC", text)
    for kept in range(min(len(letters), _MAX_LETTERS), -1, -1):
        # The middle goes, since names that share a long start differ at their ends.
        start, end = letters[: kept - kept // 3], letters[len(letters) - kept // 3 :]
        line = letters if kept == len(letters) else f"{start}…{end}"
        runs = [(_font(path, size), run) for path, run in _runs(line, main)]
        if (width := sum(font.getlength(run) for font, run in runs)) <= room:
            x = place[0] - width * from_right
            for font, run in runs:
                draw.text((x, place[1]), run, color, font, anchor="ls")
                x += font.getlength(run)
            return width
    return 0


def _runs(text: str, main: str) -> Iterator[tuple[str, str]]:
    """Each font with its part of the text. A letter that no font has is spelt as its escape."""
    paths = [_font_with(letter, main) for letter in text]
    # One font for all keeps joined letters and right-to-left words together.
    for path in dict.fromkeys(paths):
        if path and all(_has(path, letter) for letter in text):
            yield path, text
            return
    for path, run in groupby(zip(paths, text, strict=True), lambda pair: pair[0]):
        letters = "".join(letter for _, letter in run)
        yield (path, letters) if path else (main, letters.encode("unicode_escape").decode())


@cache
def _font_with(letter: str, main: str) -> str | None:
    if _has(main, letter):
        return main
    return next((path for path in _system_fonts() if _has(path, letter)), None)


def _has(path: str, letter: str) -> bool:
    if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp"):
        return False
    with suppress(OSError):  # Not every file is a font that can be scaled.
        font = _font(path, 16, ImageFont.Layout.BASIC)
        return letter == " " or _glyph(font, letter) != _glyph(font, "\U0010ffff")
    return False


def _glyph(font: ImageFont.FreeTypeFont, letter: str) -> bytes:
    image = Image.new("L", (32, 32))
    ImageDraw.Draw(image).text((8, 4), letter, 255, font)
    return image.tobytes()


@lru_cache(maxsize=64)
def _font(path: str, size: int, layout: ImageFont.Layout | None = None) -> ImageFont.FreeTypeFont:
    return ImageFont.FreeTypeFont(path, size, layout_engine=layout)


@cache
def _system_fonts() -> list[str]:
    """Plain sans-serif faces first."""
    folders = (Path(os.path.expandvars(folder)).expanduser() for folder in _FONT_FOLDERS)
    files = [path for folder in folders for path in folder.rglob("*.[ot]t[fc]")]

    def rank(path: Path) -> tuple[int, bool, str]:
        name = path.name.lower()
        return sum(word in name for word in _UNWANTED), "sans" not in name, name

    return [str(path) for path in sorted(files, key=rank)]
