"""Train a model on a folder of labelled files."""

import argparse
from pathlib import Path

from .labelled import add_data_arguments, recipe_keys
from .messages import say
from .runtime import add_threads_argument, positive, set_up_process


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument(
        "--network",
        choices=["ptv1", "ptv2", "ptv3", "pct", "tritrans"],
        help="default: the recipe's or the starting model's, else ptv1",
    )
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
    parser.add_argument(
        "--task", choices=["classification", "segmentation"], help="default: as the layout shows"
    )
    parser.add_argument(
        "--frame",
        choices=["object", "scene"],
        help="whether a file is one object of any size, or a scan in metres (default: as it looks)",
    )
    parser.add_argument("--epochs", type=positive, help="passes over the data")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add_threads_argument(parser)


def run(args: argparse.Namespace) -> int:
    set_up_process(args.threads)
    from ..models.catalog import locate
    from ..training.loop import check_unused, train
    from ..training.recipe import plan
    from ..training.start import Start
    from .compiling import announce_compiling

    announce_compiling()
    check_unused(args.output)
    start = Start.read(locate(args.start)) if args.start else None
    keys = recipe_keys(args, "task", "epochs", "seed")
    dataset, recipe = plan(args.data, keys, start and start.manifest, args.network, args.frame)
    manifest = train(dataset, args.output, recipe, start, args.device)
    say(f"Wrote {args.output}: {manifest.scores['validation']['accuracy']:.1%} on validation")
    return 0
