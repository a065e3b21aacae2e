"""Write a model's network as a TorchScript or ONNX file, for other runtimes."""

import argparse
from pathlib import Path

from .messages import say
from .runtime import add_threads_argument, set_up_process


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a bundled model's name, or a model folder")
    parser.add_argument("--format", required=True, type=str.lower, choices=["torchscript", "onnx"])
    parser.add_argument("--output", metavar="PATH", type=Path, required=True, help="the file")
    add_threads_argument(parser)


def run(args: argparse.Namespace) -> int:
    set_up_process(args.threads)
    from ..models.catalog import locate
    from ..models.export import export

    points = export(locate(args.model), args.format, args.output)
    say(f"Wrote {args.output}; a fresh process got the right logits from it on {points:,} points")
    return 0
