"""A prediction as named tensors."""

import numpy as np

from ...models.manifest import Manifest
from ...models.prediction import Classification, Segmentation
from .tensors import Value


def described(manifest: Manifest) -> dict[str, tuple[str, list[int]]]:
    """The datatype and shape of each output of a model."""
    classes = [len(manifest.classes)]
    if manifest.task == "classification":
        own = {
            "label": ("BYTES", [1]),
            "class_id": ("INT32", [1]),
            "confidence": ("FP32", [1]),
            "top": ("INT32", [-1]),
            "probabilities": ("FP32", classes),
        }
    else:
        own = {"labels": ("INT32", [-1]), "confidence": ("FP32", [-1])}
    return own | {"classes": ("BYTES", classes), "notes": ("BYTES", [-1]), "file": ("BYTES", [1])}


def value_of(name: str, prediction: Classification | Segmentation) -> Value:
    if name == "file":
        return prediction.encode(prediction.options.output)
    if isinstance(prediction, Classification):
        match name:
            case "label":
                return [prediction.label]
            case "class_id":
                return np.array([prediction.class_id], np.int32)
            case "confidence":
                return prediction.probabilities[[prediction.class_id]]
            case "top":
                return np.array([each["class_id"] for each in prediction.top], np.int32)
    return getattr(prediction, name)
