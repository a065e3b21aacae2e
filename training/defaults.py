"""What a recipe is where it says nothing: a network and a preparation that suit the data."""

import logging
from typing import Any

import numpy as np

from ..geometry import InputError
from ..geometry.rows import probe_rows, usable_rows
from ..geometry.scale import usual_reach
from ..geometry.specs import TILE_FEATURES
from ..models.networks import PointTransformerSettings, Task
from .dataset import Dataset, Labelled

_SURVEYED = 5  # Files that stand for the data.
_SCENE_POINTS = 50_000  # A larger cloud that is also metres wide is taken for a scene.
_SCENE_WIDTH = 2.0
_FEWEST_STEPS = 400
_VOXEL_SPACINGS, _TILE_VOXELS = 4, 48
_COARSE_VOXEL = 1.25  # Metres. A house or a tree needs several voxels, however sparse its scan.
_UNPOOLED_TILE_POINTS = 2**14  # For networks that spend as much on a point as PTv3 on a voxel.

# Small forms of the published networks, which learn from a few hundred shapes on a CPU.
_NETWORKS: dict[str, dict[str, Any]] = {
    "ptv1": {"channels": (32, 64, 96, 128, 192), "depths": (1, 1, 1, 1, 1)},
    "ptv2": {
        "channels": (32, 64, 96, 128),
        "depths": (1, 1, 1, 1),
        "groups": (4, 8, 12, 16),
        "neighbours": (8, 16, 16, 16),
        "grid_sizes": (0.12, 0.3, 0.75),
        "decoder_channels": (32, 64, 96),
        "decoder_depths": (1, 1, 1),
        "decoder_groups": (4, 8, 12),
        "decoder_neighbours": (8, 16, 16),
    },
    "ptv3": {
        "strides": (2, 2, 2),
        "channels": (32, 48, 64, 96),
        "depths": (1, 1, 1, 1),
        "heads": (2, 3, 4, 6),
        "patch_sizes": (128, 128, 128, 128),
        "decoder_channels": (32, 48, 64),
        "decoder_depths": (1, 1, 1),
        "decoder_heads": (2, 3, 4),
    },
    "pct": {"channels": 32, "centres": (256, 128), "head_channels": (512, 256, 128)},
    "tritrans": {"convolutions": 2},
}
# Layer norms, since tiles differ in density; `point_channels` tells apart the points of a voxel.
_TILED_PTV3 = {
    "variant": "m2",
    "point_channels": 48,
    "orders": ("z",),
    "patch_sizes": (64, 64, 64, 64),
    "mlp_ratio": 2,
}

log = logging.getLogger(__name__)


class Survey:
    """The medians of a few files' sizes, in metres where they say."""

    def __init__(self, dataset: Dataset) -> None:
        rows: list[tuple[float, ...]] = []
        dataset.at_most(_SURVEYED).read_each(lambda file: rows.append(_measure(file)), "Measuring")
        self.points, self.faces, self.width, self.spacing, surveyed = np.median(rows, 0).tolist()
        large = self.points > _SCENE_POINTS and self.width > _SCENE_WIDTH and not self.faces
        self.is_scene = surveyed > 0 or large


def _measure(file: Labelled) -> tuple[float, ...]:
    shape = file.shape
    points = shape.points[usable_rows(shape)] * (shape.units or (1,))[0]
    if len(points) < 2:
        raise InputError("too_few_points", "it has under two usable points")
    points = (points - np.median(points, axis=0)).astype(np.float32)
    # On a surface, the circle that holds nine points has a radius of about 1.7 spacings.
    reach = usual_reach(points, min(10, len(points)))
    width = np.ptp(np.quantile(points[probe_rows(len(points))], (0.01, 0.99), axis=0), axis=0).max()
    surveyed = shape.format in ("las", "laz")
    return len(points), shape.face_count, float(width), reach / 1.7, surveyed


def choose_frame(network: str, task: Task, survey: Survey) -> str:
    if network == "tritrans":
        return "mesh"
    if task == "classification":
        return "object"
    frame, other = ("scene", "object") if survey.is_scene else ("object", "scene")
    log.info("Each file is taken for one %s; if it is not, pass --frame %s", frame, other)
    return frame


def default_preprocessing(
    network: str, task: Task, survey: Survey, written: dict[str, Any]
) -> dict[str, Any]:
    """The keys that a recipe's table, which names the frame, leaves open."""
    if written["frame"] == "mesh":
        most = 500 if task == "classification" else 1500  # A step's cost grows as their square.
        return {"faces": min(max(round(survey.faces), 16), most), "signatures": 16}
    if written["frame"] == "object":
        # A thin object fills few voxels, however many points it has.
        return {"voxel_size": 0.04, "min_points": 32} if network == "ptv3" else {}
    least = {"min_points": PointTransformerSettings().min_points} if network == "ptv1" else {}
    return {**least, **_scene_preprocessing(network, survey, written)}


def _scene_preprocessing(network: str, survey: Survey, written: dict[str, Any]) -> dict[str, Any]:
    spacing = max(survey.spacing, 1e-6)
    if written["frame"] == "sensor" or written.get("tile_size") == 0:
        centre = {} if written["frame"] == "sensor" else {"centre": ("middle", "min")}
        return {"voxel_size": float(f"{2 * spacing:.1g}"), **centre}
    voxel = written.get("voxel_size")
    if not isinstance(voxel, int | float):
        coarsest = max(_COARSE_VOXEL, 0.7 * spacing)
        voxel = float(f"{min(_VOXEL_SPACINGS * spacing, coarsest):.2g}")
    return {
        **({} if network == "ptv3" else {"tile_points": _UNPOOLED_TILE_POINTS}),
        "features": TILE_FEATURES,
        "voxel_size": voxel,
        "tile_size": round(_TILE_VOXELS * voxel, 9),
    }


def default_network(network: str, preprocessing: Any) -> dict[str, Any]:
    """Settings that read what the preparation gives."""
    if network == "tritrans":
        return {**_NETWORKS[network], "signatures": getattr(preprocessing, "signatures", 0)}
    settings = {**_NETWORKS.get(network, {}), "in_channels": preprocessing.channels}
    if network == "ptv2" and preprocessing.frame in ("scene", "sensor"):
        settings["grid_sizes"] = tuple(cells * preprocessing.voxel_size for cells in (1, 2.5, 6))
    if network == "ptv3" and getattr(preprocessing, "tile_size", None):
        settings |= _TILED_PTV3
    return settings


def default_schedule(frame: str, dataset: Dataset) -> dict[str, int]:
    """A small set gets more epochs, since it has so few steps in each."""
    if frame in ("scene", "sensor"):
        return {"epochs": 30, "batch_size": 4}
    batch_size = 4 if frame == "mesh" and dataset.task == "segmentation" else 16
    steps = max(len(dataset.examples) // batch_size, 1)
    epochs = max(20 if frame == "mesh" else 60, _FEWEST_STEPS // steps)
    return {"epochs": epochs, "batch_size": batch_size}
