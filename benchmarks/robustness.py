"""Scores a model on labelled files as they are, and changed as users' files are."""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from pointserve.cli.evaluate import add_scoring_arguments, model_and_data
from pointserve.cli.runtime import positive
from pointserve.geometry.specs import ObjectPreparation
from pointserve.models import Model
from pointserve.training.dataset import Dataset, Labelled
from pointserve.training.scores import Scores, evaluate

from . import changes

_MOST_LOSS = 3.0  # points


class Change(NamedTuple):
    """`heavy` ones run on fewer files, and `untold` ones without the files' up axis."""

    name: str
    apply: Callable[..., Labelled]
    heavy: bool = False
    untold: bool = False


def _changes(model: Model, dataset: Dataset, up: str) -> Iterator[Change]:
    spec = model.manifest.preprocessing
    if spec.frame in ("scene", "sensor"):
        yield Change("a LAS in feet", changes.las_in_feet)
        yield Change("no intensity or return fields", changes.only_coordinates)
        yield Change("stray points far above and below", changes.add_strays)
        return
    if isinstance(spec, ObjectPreparation):
        for onto, spin in (("z", False), ("y", False), ("z", True), ("y", True)):
            name = f"{onto.upper()}-up, no `up`" + (", turned about the vertical" if spin else "")
            yield Change(name, partial(changes.stand_up, up=up, onto=onto, spin=spin), untold=True)
        dense = partial(changes.densify, count=100 * spec.points)
        yield Change("100 times denser, uneven and noisy", dense, heavy=True)
    else:
        yield Change("any rotation", changes.rotate, untold=True)
    yield Change("other units and origin", changes.rescale)
    yield Change("rows in scan order", changes.scan_rows)
    yield Change("rows sorted along an axis", changes.sort_rows)
    if all(e.shape(dataset.reading).face_count for e in dataset.at_most(10).examples):
        yield Change("subdivided to 16 times the faces", changes.subdivide, heavy=True)
        yield Change("unwelded", changes.unweld)


def _score(scores: Scores, mean_over: list[str] | None) -> float:
    if mean_over:
        return 100 * float(np.mean([scores.by_class()[name] for name in mean_over]))
    return 100 * scores.headline()["accuracy"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.robustness", description=__doc__)
    add_scoring_arguments(parser)
    parser.add_argument("--files", type=positive, help="use at most this many, evenly spread")
    parser.add_argument(
        "--heavy-files", type=positive, default=200, help="for the dense and subdivided shapes"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="changes that have this text")
    parser.add_argument(
        "--mean-over",
        type=lambda text: text.split(","),
        metavar="CLASSES",
        help="score by the mean IoU of these classes, instead of accuracy",
    )
    args = parser.parse_args(arguments)
    model, dataset = model_and_data(args)
    dataset = dataset.at_most(args.files or len(dataset.examples))

    @cache
    def clean(count: int) -> float:
        return _score(evaluate(model, dataset.at_most(count), args.up), args.mean_over)

    if not args.json:
        print("| Change | Files | Clean | Changed | Loss |\n|---|---|---|---|---|")
    for change in _changes(model, dataset, args.up or "z"):
        if args.only.lower() not in change.name.lower():
            continue
        files = dataset.at_most(args.heavy_files) if change.heavy else dataset
        apply = partial(change.apply, random=np.random.default_rng(0))
        scores = evaluate(model, files, None if change.untold else args.up, apply)
        before, after = clean(scores.files), _score(scores, args.mean_over)
        if args.json:
            row = {"change": change.name, "files": scores.files, "clean": before, "changed": after}
            print(json.dumps(row), flush=True)
        else:
            loss = f"{before - after:z.1f}" + (" missed" if before - after > _MOST_LOSS else "")
            cells = change.name, scores.files, f"{before:.1f}", f"{after:.1f}", loss
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
