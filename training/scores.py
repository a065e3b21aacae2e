"""Scores a model on labelled files, through the same path as an upload."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry import InputError
from ..models.pipeline import Pipeline
from ..models.prediction import Classification, Segmentation
from .dataset import Dataset, Labelled

_BINS = 15  # of confidence, equally wide


@dataclass(frozen=True, eq=False)
class Scores:
    """`confusion[true, predicted]` counts shapes, or for segmentation points or faces.

    `excess` has, for each bin of confidence, its sum less the number of right answers.
    """

    model: Pipeline
    files: int
    confusion: NDArray[np.int64]
    excess: NDArray[np.float64]

    def headline(self) -> dict[str, float]:
        """Accuracy, the classes' mean IoU or accuracy, and the expected calibration error."""
        mean = float(np.mean(list(self.by_class().values())))
        second = "miou" if self.model.task == "segmentation" else "mean_class_accuracy"
        count = int(self.confusion.sum())
        return {
            "accuracy": int(self.confusion.trace()) / count,
            second: mean,
            "calibration_error": float(np.abs(self.excess).sum()) / count,
        }

    def by_class(self) -> dict[str, float]:
        """IoU for segmentation, else accuracy, of each class that the data has."""
        right, true = self.confusion.diagonal(), self.confusion.sum(axis=1)
        union = true + self.confusion.sum(axis=0) - right
        whole = union if self.model.task == "segmentation" else true
        return {self.model.classes[c]: float(right[c] / whole[c]) for c in np.flatnonzero(true)}

    def report(self) -> dict[str, Any]:
        """What `pointserve evaluate --json` prints."""
        return {
            "model": self.model.name,
            "task": self.model.task,
            "files": self.files,
            **self.headline(),
            "iou" if self.model.task == "segmentation" else "class_accuracy": self.by_class(),
            "classes": list(self.model.classes),
            "confusion": self.confusion.tolist(),
        }


def model_ids(dataset: Dataset, model: Pipeline) -> NDArray[np.int64]:
    """The model's id for each class of the data, by name. `seat` finds `chair/seat`."""
    if dataset.task != model.task:
        raise InputError(
            "wrong_task", f"{model.name} does {model.task}, but the data is for {dataset.task}"
        )
    known = {name: class_id for class_id, name in enumerate(model.classes)}
    groups = sorted({name.rpartition("/")[0] for name in known} - {""})
    ids = np.full(len(dataset.classes), -1)
    for class_ids in {example.class_ids for example in dataset.examples}:
        names = [dataset.classes[class_id] for class_id in class_ids]
        parts = [name.rpartition("/")[2] for name in names]
        readings = [[f"{group}/{part}" for part in parts] for group in groups]
        fitting = [reading for reading in readings if known.keys() >= set(reading)]
        if known.keys() >= set(names):
            fitting = [names]
        if len(fitting) != 1:
            fault = "fit several of its groups" if fitting else "are not all among its classes"
            raise InputError(
                "bad_parameter", f"cannot score {model.name}: {', '.join(names)} {fault}"
            )
        ids[class_ids] = [known[name] for name in fitting[0]]
    return ids


def answers(
    file: Labelled, result: Classification | Segmentation, ids: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.integer], NDArray[np.floating]]:
    """The true class, the one predicted and its confidence, for each row that has both."""
    said = np.atleast_1d(result.class_id if isinstance(result, Classification) else result.labels)
    counted = (file.labels >= 0) & (said >= 0)
    return ids[file.labels[counted]], said[counted], np.atleast_1d(result.confidence)[counted]


def evaluate(
    model: Pipeline,
    dataset: Dataset,
    up: str | None = None,
    change: Callable[[Labelled], Labelled] = lambda file: file,
) -> Scores:
    """One pass with no voting, over each file as `change` leaves it."""
    ids, classes = model_ids(dataset, model), len(model.classes)
    confusion, excess = np.zeros(classes**2, np.int64), np.zeros(_BINS)

    def count(file: Labelled) -> None:
        file = change(file)
        result = model.predict(file.shape, on=file.on or "points", up=up)
        truth, said, confidence = answers(file, result, ids)
        confusion[:] += np.bincount(truth * classes + said, minlength=classes**2)
        bins = (confidence * _BINS).astype(np.int64).clip(0, _BINS - 1)
        excess[:] += np.bincount(bins, confidence - (truth == said), _BINS)

    dataset.read_each(count, "Scoring")
    if not confusion.any():
        raise InputError("no_points", "no row of the data has a label")
    return Scores(model, len(dataset.examples), confusion.reshape(classes, classes), excess)
