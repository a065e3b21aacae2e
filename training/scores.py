"""Scores a model on labelled files, through the same path as an upload."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..geometry import InputError
from ..models.model import Model
from ..models.prediction import Classification
from .dataset import Dataset, Labelled


@dataclass(frozen=True, eq=False)
class Scores:
    """`confusion[true, predicted]` counts shapes, or for segmentation points or faces."""

    model: Model
    files: int
    confusion: NDArray[np.int64]

    def headline(self) -> dict[str, float]:
        """Accuracy, and the mean over the data's classes of IoU or accuracy, as fractions."""
        mean = float(np.mean(list(self.by_class().values())))
        second = "miou" if self.model.task == "segmentation" else "mean_class_accuracy"
        return {"accuracy": float(self.confusion.trace() / self.confusion.sum()), second: mean}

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


def _model_ids(dataset: Dataset, model: Model) -> NDArray[np.int64]:
    """The model's id for each class of the data, by name. `seat` finds `chair/seat`."""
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


def evaluate(model: Model, dataset: Dataset, up: str | None = None) -> Scores:
    """One pass with no voting. Rows with no label or no position are left out."""
    if dataset.task != model.task:
        raise InputError(
            "wrong_task", f"{model.name} does {model.task}, but the data is for {dataset.task}"
        )
    model_ids = _model_ids(dataset, model)
    confusion = np.zeros((len(model.classes),) * 2, np.int64)

    def count(file: Labelled) -> None:
        result = model.predict(file.shape, on=file.on or "points", up=up)
        said = np.array([result.class_id]) if isinstance(result, Classification) else result.labels
        counted = (file.labels >= 0) & (said >= 0)
        np.add.at(confusion, (model_ids[file.labels[counted]], said[counted]), 1)

    dataset.read_each(count, "Scoring")
    if not confusion.any():
        raise InputError("no_points", "no row of the data has a label")
    return Scores(model, len(dataset.examples), confusion)
