"""Train a model on a folder of labelled files."""

import argparse
from pathlib import Path

from .messages import say
from .runtime import add_threads_argument, positive, set_up_process


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        type=Path,
        help="a folder for each class, or files with a label on each vertex or face",
    )
    parser.add_argument("--network", choices=["ptv1", "ptv2", "ptv3", "pct", "tritrans"])
    parser.add_argument(
        "--output",
        metavar="DIR",
        type=Path,
        required=True,
        help="the model folder to write; an unfinished run in it is resumed",
    )
    parser.add_argument(
        "--from", dest="start", metavar="MODEL", help="go on from this model's weights"
    )
    parser.add_argument("--recipe", metavar="FILE", type=Path, help="settings, as TOML")
    parser.add_argument("--epochs", type=positive, help="passes over the data (default: 60)")
    parser.add_argument(
        "--up", type=str.lower, choices=["x", "y", "z"], help="the files' up axis (default: z)"
    )
    parser.add_argument("--label-field", metavar="NAME", help="the labels' property in the files")
    parser.add_argument("--seed", type=int)
    add_threads_argument(parser)


def run(args: argparse.Namespace) -> int:
    from ..models.catalog import locate
    from ..models.folder import read_manifest
    from ..training.loop import train
    from ..training.recipe import load_recipe

    set_up_process(args.threads)
    start = locate(args.start) if args.start else None
    changes = {name: getattr(args, name) for name in ("epochs", "up", "label_field", "seed")}
    recipe = load_recipe(args.recipe, read_manifest(start) if start else None, **changes)
    manifest = train(args.data, args.output, recipe, start)
    say(f"Wrote {args.output}: {manifest.scores['validation']['accuracy']:.1%} on validation")
    return 0
