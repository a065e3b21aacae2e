"""Score a model on a folder of labelled files."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from .labelled import add_data_arguments, recipe_keys
from .messages import say, say_table
from .runtime import add_runtime_arguments, load_model, set_up_process, share_cores

if TYPE_CHECKING:
    from ..models import Model
    from ..training.dataset import Dataset
    from ..training.scores import Scores


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a bundled model's name, or a model folder")
    add_data_arguments(parser)
    parser.add_argument(
        "--recipe", metavar="FILE", type=Path, help="use only the files that this recipe holds out"
    )
    parser.add_argument("--seed", type=int, help="the seed of the run, if not the recipe's")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    add_runtime_arguments(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scoring_arguments(parser)
    parser.add_argument(
        "--calibrate",
        action="store_true",
        help="first fit the model's temperature to these files, and write it into its folder",
    )


def model_and_data(args: argparse.Namespace) -> "tuple[Model, Dataset]":
    from ..training.layout import find_dataset
    from ..training.recipe import plan, reading_of
    from ..training.splits import split

    set_up_process(args.threads)
    model, keys = load_model(args.model, args), recipe_keys(args, "seed")
    if args.recipe:
        dataset, recipe = plan(args.data, keys, model.manifest)
        args.up = args.up or recipe.stated_up
        return model, split(dataset, recipe)[1]
    return model, find_dataset(args.data, reading_of(keys), model.manifest)


def run(args: argparse.Namespace) -> int:
    share_cores()
    from ..geometry import InputError
    from ..models.catalog import locate
    from ..models.folder import write_manifest
    from ..training.calibration import calibrate
    from ..training.scores import evaluate

    model, dataset = model_and_data(args)
    if args.calibrate:
        folder = locate(args.model)
        if folder.resolve() != Path(args.model).resolve():
            raise InputError("bad_parameter", f"to calibrate {args.model}, copy {folder} first")
        manifest, scores = calibrate(model, dataset, folder, args.up)
        write_manifest(folder, manifest)
    else:
        scores = evaluate(model, dataset, args.up)
    if args.json:
        print(json.dumps(scores.report()))
    else:
        _say_tables(scores)
    return 0


def _say_tables(scores: "Scores") -> None:
    """A row for each true class: its score, then how often each class was predicted for it."""
    classes, confusion, by_class = scores.model.classes, scores.confusion, scores.by_class()
    shown = [at for at in range(len(classes)) if confusion[at].any() or confusion[:, at].any()]
    measure = "IOU" if scores.model.task == "segmentation" else "ACCURACY"
    rows: list[tuple[object, ...]] = [("ID", "CLASS", measure, "PREDICTED:", *shown)]
    for at in shown:
        score = f"{by_class[classes[at]]:.1%}" if classes[at] in by_class else "-"
        rows.append((at, classes[at], score, "", *(n or "." for n in confusion[at, shown])))
    say_table(rows)
    totals = (f"{name.replace('_', ' ')} {value:.1%}" for name, value in scores.headline().items())
    say(f"{scores.files} files: {', '.join(totals)}")
