"""Turn a checkpoint of Pointcept, POSTECH, openpoints or PCT into a model folder."""

import argparse
from pathlib import Path

from .messages import say
from .runtime import import_libraries


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", type=Path)
    parser.add_argument(
        "--output", metavar="DIR", type=Path, required=True, help="a new or empty folder"
    )
    parser.add_argument(
        "--config",
        metavar="FILE",
        type=Path,
        help="the .py or .yaml file that it was trained with, which is parsed and never run",
    )
    parser.add_argument(
        "--preset",
        type=str.lower,
        help="for the released PTv3 weights, in place of a config and a revision: "
        "scannet, scannet-ppt, s3dis, s3dis-ppt or nuscenes",
    )
    parser.add_argument(
        "--revision",
        choices=["1.5.1", "1.5.2", "1.6.0", "current"],
        help="the Pointcept release that trained it",
    )
    parser.add_argument(
        "--condition", metavar="NAME", help="the data set to keep of a multi-dataset (PPT) model"
    )
    parser.add_argument(
        "--classes",
        metavar="FILE",
        help="class names, one a line; or modelnet40, nuscenes, s3dis, scannet or structured3d",
    )
    parser.add_argument(
        "--features",
        metavar="LIST",
        type=lambda text: text.lower().replace(",", " ").split(),
        help="the input's columns in order, as in coord,color,normal",
    )
    parser.add_argument(
        "--color",
        choices=["unit", "signed", "bytes"],
        help="the network takes colours from 0 to 1, from -1 to 1, or from 0 to 255",
    )
    parser.add_argument(
        "--intensity",
        metavar="SCALE",
        help="the number that training divided intensity by; or nuscenes, semantickitti or waymo",
    )


def run(args: argparse.Namespace) -> int:
    import_libraries()
    from ..models.importers import Choices, import_checkpoint

    choices = Choices(
        args.revision, args.condition, args.classes, args.features, args.color, args.intensity
    )
    manifest = import_checkpoint(args.checkpoint, args.output, args.config, args.preset, choices)
    for note in choices.notes:
        say(note)
    features = ", ".join(getattr(manifest.preprocessing, "features", ()))
    say(
        f"Wrote {args.output}: {manifest.network.name} for {manifest.task} into "
        f"{len(manifest.classes)} classes, from {features}"
    )
    return 0
