"""Score a model on a folder of labelled files."""

import argparse
import json
from pathlib import Path

from .messages import say, say_table
from .runtime import add_runtime_arguments, load_model, set_up_process


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a bundled model's name, or a model folder")
    parser.add_argument("data", metavar="DATA", type=Path, help="laid out as for training")
    parser.add_argument("--up", type=str.lower, choices=["x", "y", "z"], help="the files' up axis")
    parser.add_argument("--label-field", metavar="NAME", help="the labels' property in the files")
    parser.add_argument("--json", action="store_true", help="print JSON, with a confusion matrix")
    add_runtime_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from ..training.dataset import find_dataset
    from ..training.scores import evaluate

    set_up_process(args.threads)
    model = load_model(args.model, args)
    scores = evaluate(model, find_dataset(args.data, args.label_field), args.up)
    if args.json:
        print(json.dumps(scores.report()))
        return 0
    measure = "IOU" if model.task == "segmentation" else "ACCURACY"
    say_table([("CLASS", measure), *((n, f"{v:.1%}") for n, v in scores.by_class().items())])
    totals = (f"{name.replace('_', ' ')} {value:.1%}" for name, value in scores.headline().items())
    say(f"{scores.files} files: {', '.join(totals)}")
    return 0
