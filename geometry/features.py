"""Builds a network's input columns from a file's colours and intensities."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .shape import Shape
from .specs import PointFeatures

Take = Callable[[NDArray[Any]], NDArray[Any]]

# What scanners, CloudCompare and the driving data sets call it, the likeliest first.
_INTENSITY_NAMES = ("intensity", "scalar_intensity", "strength", "reflectance", "remission", "i")
_INTENSITY_NAMES += ("intensities",)  # Open3D's
_FULL_SCALES = (1.0, 255.0, 65535.0)


def find_intensity(shape: Shape) -> NDArray[Any] | None:
    columns = {name.lower(): values for name, values in shape.fields.items()}
    named = (columns[name] for name in _INTENSITY_NAMES if name in columns)
    # LAS always has the column, and fills it with zeros where nothing was measured.
    return next((v for v in named if v.ndim == 1 and v.dtype.kind in "iuf" and v.any()), None)


def missing_features(shape: Shape, needs: list[str]) -> list[str]:
    """Those of a model's needs that a file lacks."""
    present = {"color": shape.colors, "intensity": find_intensity(shape)}
    return [feature for feature in needs if present[feature] is None]


class FileFeatures:
    """A file's columns for one model. Raises `missing_feature` where it lacks any."""

    def __init__(self, shape: Shape, spec: PointFeatures) -> None:
        if missing := missing_features(shape, spec.needs):
            raise InputError(
                "missing_feature",
                f"the model needs {' and '.join(missing)} for each point, but the file has none",
            )
        self._spec, self._colors = spec, shape.colors
        self._intensity = find_intensity(shape) if "intensity" in spec.features else None
        self._intensity_scale = spec.intensity_scale
        self.notes: list[str] = []
        if self._intensity is not None and spec.intensity_max:
            self._match_full_scale(self._intensity, spec.intensity_max)

    def _match_full_scale(self, values: NDArray[Any], expected: float) -> None:
        """Sensors give fractions, bytes or 16 bits, and a model has learnt just one of those."""
        values = values[np.isfinite(values)]
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        fractions = high <= 1 and bool((values % 1).any())
        if low >= 0 and high <= expected and (expected == 1 or not fractions):
            return
        if low < 0 or high > _FULL_SCALES[-1]:
            raise InputError(
                "wrong_scale",
                f"the file's intensity runs from {low:g} to {high:g}, "
                f"but the model takes 0 to {expected:g}",
            )
        full = next(scale for scale in _FULL_SCALES if high <= scale)
        self._intensity_scale *= expected / full
        self.notes.append(
            f"Intensity was taken to run from 0 to {full:g}, "
            f"and scaled to the model's 0 to {expected:g}."
        )

    def assemble(
        self,
        points: NDArray[np.float32],
        normals: NDArray[np.float32] | None,
        take: Take,
        up: int = 2,
        made: dict[str, NDArray[np.float32]] | None = None,
    ) -> NDArray[np.float32]:
        """The (M, C) features of prepared points; `take` picks those points from a file column.

        `made` has the features that the caller has worked out itself.
        """
        spec = self._spec
        if spec.features == ("coord",):
            return points
        columns: dict[str, Any] = {"coord": points, "normal": normals, **(made or {})}
        if "height" in spec.features:
            columns["height"] = points[:, up, None] - points[:, up].min()
        if "zeros" in spec.features:
            columns["zeros"] = np.zeros_like(points)
        if self._colors is not None and "color" in spec.features:
            columns["color"] = _finite(take(self._colors)) * spec.color_scale + spec.color_shift
        if self._intensity is not None:
            intensity = _finite(take(self._intensity[:, None])) * self._intensity_scale
            columns["intensity"] = np.tanh(intensity) if spec.intensity_tanh else intensity
        chosen = [columns[feature] for feature in spec.features]
        return np.concatenate([points[:, :0], *chosen], axis=1, dtype=np.float32)


def _finite(values: NDArray[Any]) -> NDArray[np.float64]:
    """One NaN would spread through the network to every point."""
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
