"""Say what a file holds, and which models can take it."""

import argparse
import json
from pathlib import Path
from typing import Any

from .messages import report, say, say_table
from .models import add_models_dir_argument, manifests_at_hand
from .reading import add_reading_arguments
from .runtime import import_libraries


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.add_argument("--json", action="store_true", help="print what POST /v1/inspect gives")
    add_reading_arguments(parser)
    add_models_dir_argument(parser)


def run(args: argparse.Namespace) -> int:
    import_libraries()
    from ..geometry import ReadError, read
    from ..models.inspection import READING_OPTIONS, inspect
    from ..models.options import Options
    from .compiling import announce_compiling

    announce_compiling()
    options = Options.parse({name: getattr(args, name) for name in READING_OPTIONS})
    try:
        shape = read(args.file, options.format, columns=options.columns)
    except ReadError as error:
        report(error, args.file)
        return 1
    found = inspect(shape, manifests_at_hand(args), options)
    if args.json:
        print(json.dumps(found))
        return 0
    say_table([row for row in _rows(found) if row[1]])
    say("")
    say_table(
        [
            ("MODEL", "TAKES IT"),
            *((m["name"], "yes" if m["usable"] else f"no: {m['detail']}") for m in found["models"]),
        ]
    )
    return 0


def _rows(found: dict[str, Any]) -> list[tuple[str, str | None]]:
    def count(key: str) -> str | None:
        return f"{found[key]:,}" if found[key] else None

    def listed(key: str) -> str:
        return ", ".join(f"{name} ({kind})" for name, kind in found[key].items())

    ranges = zip("xyz", *(found["bbox"] or [(), ()]), strict=False)
    units = found["units"] and "{horizontal:g} m across, {vertical:g} m up".format(**found["units"])
    return [
        ("format", found["format"]),
        ("points", count("points")),
        ("faces", count("faces")),
        ("NaN or infinite", count("nonfinite")),
        ("withheld or noise", count("skipped")),
        *((axis, f"{low:.10g} to {high:.10g}") for axis, low, high in ranges),
        ("units", "degrees" if found["in_degrees"] else units),
        ("up", found["up"]),
        ("colours", "yes" if found["colors"] else "no"),
        ("normals", "yes" if found["normals"] else "no"),
        ("fields", listed("fields")),
        ("face fields", listed("face_fields")),
        *(("note", note) for note in found["notes"]),
    ]
