"""A model's preprocessing, which travels with its weights. `frame` tells the kinds apart."""

import math
from dataclasses import dataclass
from typing import Literal

from .frame import Axis

# `height` is the distance above the lowest point; `zeros` stands for three columns that a model's
# data set left empty.
Feature = Literal["coord", "color", "normal", "intensity", "height", "zeros"]
FEATURE_WIDTHS: dict[Feature, int] = {
    "coord": 3,
    "color": 3,
    "normal": 3,
    "intensity": 1,
    "height": 1,
    "zeros": 3,
}
PATCH_FEATURES = 6  # the entries of a covariance
FACE_FEATURES = 6  # three interior angles and three dihedral angles

# What becomes 0 on an axis: nothing, the lowest value, the middle of the range, or the mean.
Anchor = Literal["none", "min", "middle", "mean"]


def _check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be above 0, not {value}")


@dataclass(frozen=True, kw_only=True)
class PointFeatures:
    """The columns that a network reads for each point.

    Attributes:
        features: their order.
        color_scale, color_shift: red, green and blue in 0..1 become `value * scale + shift`.
        intensity_scale, intensity_tanh: the file's intensity is multiplied, then perhaps squashed.
        intensity_max: the largest value that the model's sensor gives, if it has one.
    """

    features: tuple[Feature, ...] = ("coord",)
    color_scale: tuple[float, float, float] = (1.0, 1.0, 1.0)
    color_shift: tuple[float, float, float] = (0.0, 0.0, 0.0)
    intensity_scale: float = 1.0
    intensity_tanh: bool = False
    intensity_max: float | None = None

    @property
    def channels(self) -> int:
        return sum(FEATURE_WIDTHS[feature] for feature in self.features)

    @property
    def needs(self) -> list[str]:
        """The features that only the file can supply."""
        return [feature for feature in self.features if feature in ("color", "intensity")]


@dataclass(frozen=True, kw_only=True)
class ObjectPreparation(PointFeatures):
    """The whole shape in the unit ball, whatever its units or origin.

    Attributes:
        points: the most points that the network sees.
        min_points: the fewest distinct points that it takes.
        centre: the origin is the bounding box's centre, or the mean of the points seen.
        up: the axis onto which a file's up axis is turned, where that is known.
        voxel_size: if set, the network sees one point a voxel, and is given the voxels.
        upright: the network knows only upright shapes, each turned to its own heading, and gives
            flat scores to one on its side. Where no up axis is known, it is shown both Y and Z.
        patch_points: if set, six more features give the shape of this many points around each.
    """

    frame: Literal["object"] = "object"
    points: int = 1024
    min_points: int = 256
    centre: Literal["box", "mean"] = "box"
    up: Axis = "z"
    voxel_size: float | None = None
    upright: bool = False
    patch_points: int | None = None

    @property
    def channels(self) -> int:
        return super().channels + (PATCH_FEATURES if self.patch_points else 0)

    def __post_init__(self) -> None:
        _check_positive(voxel_size=self.voxel_size)
        if self.upright and (self.voxel_size or self.up != "z" or "normal" in self.features):
            raise ValueError("upright needs Z up, and takes neither voxels nor normals")
        if self.patch_points is not None and not 4 <= self.patch_points <= min(self.min_points, 64):
            raise ValueError("patch_points must be from 4 to 64, and at most min_points")
        if not 1 <= self.min_points <= self.points:
            raise ValueError(f"points ({self.points}) is below min_points ({self.min_points})")


@dataclass(frozen=True, kw_only=True)
class ScenePreparation(PointFeatures):
    """A scan in metres with Z up, seen one point a voxel. The steps run in the order below.

    Attributes:
        frame: a `sensor` model reads coordinates as measured from the sensor.
        scale: multiplies the coordinates; all lengths below are in the scaled units.
        centre: the anchors of x and y, and of z, for the whole scan.
        clip: three minima and three maxima into which coordinates are clamped.
        thin_size: if set, only the first point of each voxel of this size goes on.
        voxel_size: each pass takes one point of every voxel of this size.
        clip_passes: `clip` is applied here instead, after the voxels are made.
        ball_points: a pass with more points is run as overlapping balls of this many.
        pass_centre: the anchors again, for each pass.
        votes: what is summed over the passes.
        min_points: the fewest voxels that the network takes.
    """

    frame: Literal["scene", "sensor"] = "scene"
    scale: float = 1.0
    centre: tuple[Anchor, Anchor] = ("none", "none")
    clip: tuple[float, float, float, float, float, float] | None = None
    thin_size: float | None = None
    voxel_size: float
    clip_passes: bool = False
    ball_points: int | None = None
    pass_centre: tuple[Anchor, Anchor] = ("none", "none")
    votes: Literal["probabilities", "logits"] = "probabilities"
    min_points: int = 1

    def __post_init__(self) -> None:
        _check_positive(
            scale=self.scale,
            thin_size=self.thin_size,
            voxel_size=self.voxel_size,
            ball_points=self.ball_points,
            min_points=self.min_points,
        )
        if self.frame == "sensor" and {*self.centre, *self.pass_centre} != {"none"}:
            raise ValueError("a sensor model is never centred")
        if self.clip and not all(self.clip[axis] < self.clip[axis + 3] for axis in range(3)):
            raise ValueError("clip must list three minima, then three maxima")
        if self.ball_points is not None and self.ball_points < self.min_points:
            raise ValueError("ball_points is below min_points")


@dataclass(frozen=True, kw_only=True)
class MeshPreparation:
    """A mesh, seen as its triangles: their centroids, angles and neighbours.

    Attributes:
        faces: the resolution that the model was trained on; other meshes are brought to it.
        signatures: how many heat kernel signatures follow the six angles.
    """

    frame: Literal["mesh"] = "mesh"
    faces: int = 500
    signatures: int = 0

    def __post_init__(self) -> None:
        if self.faces < 16 or self.signatures < 0:
            raise ValueError("faces must be 16 or more, and signatures not negative")

    @property
    def channels(self) -> int:
        return FACE_FEATURES + self.signatures

    @property
    def needs(self) -> list[str]:
        return []

    @property
    def min_points(self) -> int:
        return 1


Preparation = ObjectPreparation | ScenePreparation | MeshPreparation
