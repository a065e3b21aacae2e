"""Fits the temperature at which a model's confidence says how often it is right."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from ..geometry import InputError
from ..geometry.samples import Sample
from ..models.manifest import LabelCodes, Manifest
from ..models.options import Options
from ..models.pipeline import Pipeline
from .dataset import Dataset, Labelled
from .scores import Scores, answers, evaluate, model_ids
from .shelf import Shelf

_LOGARITHMS = np.arange(-5, 7) / 2  # Base 2, of the temperatures that are tried.
_SUREST = 1 - 5e-5  # Confidence is reported to four places.


class _Recorded(Pipeline):
    """A model that keeps its logits on disk, and after `rewind` gives them again in that order."""

    def __init__(self, model: Pipeline, scratch: Path) -> None:
        super().__init__(model.name, model.manifest)
        self._model, self._logits, self._asked = model, Shelf[list[Tensor]](scratch), 0

    def infer(self, samples: Sequence[Sample]) -> list[Tensor]:
        if self._asked == len(self._logits):
            self._logits.append(self._model.infer(samples))
        self._asked += 1
        return self._logits[self._asked - 1]

    def rewind(self) -> None:
        self._asked = 0


def _with(model: Pipeline, **changes: object) -> Pipeline:
    other = copy.copy(model)
    other.manifest = model.manifest.model_copy(update=changes)
    return other


def _fit_temperature(model: Pipeline, validation: Dataset, up: str | None) -> float:
    """The one under which the confidence of the reported labels has the least log loss.

    The network runs once a file, and the rest of an upload's path once for each temperature.
    """
    ids = model_ids(validation, model)
    trials = [_with(model, temperature=2.0**logarithm) for logarithm in _LOGARITHMS.tolist()]
    # For wrong labels and for right ones: their number, and their losses if wrong and if right.
    sums = np.zeros((len(trials), 2, 3))

    def add(file: Labelled) -> None:
        options = Options.parse({"on": file.on or "points", "up": up})
        prepared = model.prepare(file.shape, options)
        tally = model.full_tally(prepared)
        for trial, own in zip(trials, sums, strict=True):
            result = trial.finish(file.shape, options, prepared, tally)
            truth, said, confidence = answers(file, result, ids)
            confidence = confidence.astype(np.float64).clip(1 - _SUREST, _SUREST)
            for column, terms in enumerate((None, -np.log1p(-confidence), -np.log(confidence))):
                own[:, column] += np.bincount(truth == said, terms, 2)

    validation.read_each(add, "Calibrating")
    counts, if_wrong, if_right = sums.transpose(2, 0, 1)
    if not counts.any():
        raise InputError("no_points", "no row of the validation data has a label")
    # Platt's targets: a few files without a mistake are no proof of certainty.
    targets = (counts * [0, 1] + 1) / (counts + 2)
    losses = (targets * if_right + (1 - targets) * if_wrong).sum(axis=1)
    best = int(losses.argmin())
    logarithm = _LOGARITHMS[best]
    if 0 < best < len(losses) - 1:
        curve = np.polyfit(_LOGARITHMS[best - 1 : best + 2], losses[best - 1 : best + 2], 2)
        logarithm = -curve[1] / (2 * curve[0])
    return round(float(2**logarithm), 3)


def calibrate(
    model: Pipeline, validation: Dataset, scratch: Path, up: str | None = None
) -> tuple[Manifest, Scores]:
    """The manifest with a temperature, validation scores and labels' codes; and those scores.

    The network sees each file once. Its logits wait in the folder `scratch`.
    """
    recorded = _Recorded(model, scratch)
    temperature = _fit_temperature(recorded, validation, up)
    recorded.rewind()
    model = _with(recorded, temperature=temperature)
    scores = evaluate(model, validation, up)
    rounded = {name: round(value, 4) for name, value in scores.headline().items()}
    changes: dict[str, object] = {"scores": {**model.manifest.scores, "validation": rounded}}
    if (legend := validation.legend) and validation.classes == model.classes:
        changes["labels"] = model.manifest.labels or LabelCodes(
            field=validation.reading.label_field,
            codes=tuple(map(tuple, legend.codes.values())),
            ignored=legend.ignored,
        )
    return model.manifest.model_copy(update=changes), scores
