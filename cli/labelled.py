"""The options of the commands that read labelled files."""

import argparse
from pathlib import Path
from typing import Any


def _codes(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(code) for code in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected labels such as 0,255, not {text!r}") from None


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        type=Path,
        help="a folder for each class, or files with a label for each point or face",
    )
    data = parser.add_argument_group("the data")
    data.add_argument(
        "--label-field", metavar="NAME", help="the files' field that holds the labels"
    )
    data.add_argument(
        "--labels-on", choices=["points", "faces"], help="where the labels could be on either"
    )
    data.add_argument(
        "--classes", metavar="FILE", type=Path, help="lines of `code name`, in place of classes.txt"
    )
    data.add_argument(
        "--ignore", metavar="CODES", type=_codes, default=(), help="labels to leave out, as 0,255"
    )
    data.add_argument("--up", type=str.lower, choices=["x", "y", "z"], help="the files' up axis")
    data.add_argument("--units", help="the files' unit, for scenes: m, mm, ft and so on")
    data.add_argument("--columns", help="the columns of text or an array, as x,y,z,label")


def recipe_keys(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The keys of the recipe file, if there is one, under the data options and those named."""
    from ..training.legend import read_legend
    from ..training.recipe import read_recipe

    keys = read_recipe(args.recipe) if args.recipe else {}
    for name in ("label_field", "labels_on", "up", "units", "columns", *names):
        if (value := getattr(args, name)) is not None:
            keys[name] = value
    if args.ignore:
        keys["ignore"] = args.ignore
    if args.classes:
        legend = read_legend(args.classes)
        keys |= {"classes": legend.codes, "ignore": (*args.ignore, *legend.ignored)}
    return keys
