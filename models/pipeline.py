"""The one path from a shape to its labels, wherever the network runs."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .. import ops
from ..geometry import InputError, Shape, formats, nearest, read
from ..geometry.examples import example_shape
from ..geometry.open3d_geometry import from_open3d, import_open3d, is_open3d
from ..geometry.prepare import prepare
from ..geometry.samples import Prepared, Sample, Tally
from ..geometry.specs import MeshPreparation
from ..geometry.surface import polygons
from .manifest import Manifest
from .options import Options
from .outputs import check_output
from .prediction import Classification, Segmentation

Source = Shape | str | os.PathLike[str] | bytes | ArrayLike


class Pipeline(ABC):
    """A model's preprocessing and classes, around a network. Several threads may use it at once.

    `run` is `prepare`, then `infer` on each sample into a `tally`, then `finish`. A scheduler may
    call those itself, and batch samples of different shapes.
    """

    def __init__(self, name: str, manifest: Manifest) -> None:
        self.name = name
        self.manifest = manifest
        self.task = manifest.task
        self.classes = manifest.classes
        groups = [name.rpartition("/")[0] for name in manifest.classes]
        self._group_of_class = torch.tensor([groups.index(group) for group in groups])

    @abstractmethod
    def infer(self, samples: Sequence[Sample]) -> list[Tensor]:
        """The logits of each sample, from one batch."""

    def predict(self, source: Source, **options: Any) -> Classification | Segmentation:
        """Label a shape, a file (its path or bytes), an (N, 3) array or an Open3D geometry.

        The options are those of a REST request.
        """
        checked = Options.parse(options)
        return self.run(_as_shape(source, checked), checked)

    def run(self, shape: Shape, options: Options) -> Classification | Segmentation:
        """`predict` for callers that have read the file."""
        prepared = self.prepare(shape, options)
        return self.finish(shape, options, prepared, self.full_tally(prepared))

    def full_tally(self, prepared: Prepared) -> Tally:
        """Run every sample, here and now."""
        tally = self.tally(prepared)
        for group in prepared.groups():
            tally.add_all(group, self.infer(group))
        return tally

    def prepare(self, shape: Shape, options: Options) -> Prepared:
        """Refuse a shape that the model cannot take, or ready its samples."""
        check_output(self.manifest, options)
        spec, wanted = self.manifest.preprocessing, self.manifest.network.in_channels
        if wanted != spec.channels:
            raise InputError(
                "missing_feature",
                f"{self.name} takes {wanted} features a point, but its preprocessing gives "
                f"{spec.channels}; call `logits` with the features",
            )
        if options.on == "faces":
            polygons(shape)  # Refuses a cloud before any work is done.
        return prepare(shape, spec, options.hints())

    def tally(self, prepared: Prepared) -> Tally:
        return Tally(prepared, len(self.classes), whole_shape=self.task == "classification")

    def finish(
        self, shape: Shape, options: Options, prepared: Prepared, tally: Tally
    ) -> Classification | Segmentation:
        """The answer for the file, once the tally has every sample."""
        on = options.on or ("faces" if self.manifest.preprocessing.frame == "mesh" else "points")
        options = options.model_copy(update={"on": on})
        common = (self.name, self.manifest, shape, options, (*shape.notes, *prepared.notes))
        probabilities = tally.probabilities()
        if self.manifest.temperature != 1:  # The same as dividing logits by it.
            probabilities = probabilities.pow(1 / self.manifest.temperature)
            probabilities /= probabilities.sum(dim=1, keepdim=True)
        if self.task == "classification":
            return Classification(*common, probabilities[0].numpy())
        if self.manifest.one_group_per_shape:
            # Not renormalized: doubt about the group is doubt about the label.
            support = torch.bincount(self._group_of_class, weights=probabilities.sum(dim=0))
            probabilities = probabilities * (self._group_of_class == support.argmax())
        return Segmentation(*common, *prepared.carry(probabilities, on))

    def warm_up(self) -> None:
        """Compile, or load from the cache, every kernel that a prediction can need."""
        formats.warm_up()
        network = self.manifest.network.name  # An operator's own file may call any op.
        ops.warm_up(network=None if network == "custom" else network)
        spec = self.manifest.preprocessing
        if isinstance(spec, MeshPreparation):
            sizes = [spec.faces // 4, spec.faces]  # One is seen as it is, and one simplified.
        else:
            sizes = [max(2 * spec.min_points, 1024)]
            if spec.frame == "object" and self.task == "segmentation":
                nearest.warm_up()
            if "normal" in spec.features:
                with suppress(ImportError):  # Only a file without normals needs it.
                    import_open3d()
        for size in sizes:
            shape, options = example_shape(spec, size), Options.parse({"units": "m"})
            prepared = self.prepare(shape, options)
            tally = self.full_tally(prepared)
            for on in ("points", "faces"):
                asked = options.model_copy(update={"on": on})
                self.finish(shape, asked, prepared, tally).encode("view")


def _as_shape(source: Source, options: Options) -> Shape:
    if isinstance(source, Shape):
        return source
    if isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        return read(cast(Any, source), options.format, columns=options.columns)
    if is_open3d(source):
        return from_open3d(source)
    if isinstance(source, Tensor):
        source = source.detach().cpu().double().numpy()
    try:
        points = np.array(source, np.float64, order="C")  # A copy: the result keeps it.
    except (TypeError, ValueError):
        raise InputError("no_xyz", f"cannot take points from a {type(source).__name__}") from None
    if points.ndim != 2 or points.shape[1] != 3:
        raise InputError("no_xyz", f"points must have the shape (N, 3), not {points.shape}")
    return Shape(points)
