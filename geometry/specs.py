"""A model's preprocessing, which travels with its weights. `frame` tells the kinds apart."""

import math
from dataclasses import dataclass
from typing import Literal

from .frame import Axis

# `height` is the distance above the lowest point; `zeros` stands for three columns that a model's
# data set left empty. The last three are a tile's: a point's place in its voxel, the planes that
# fit its nearest neighbours, and its height against the low and high points at several distances.
Feature = Literal[
    "coord", "color", "normal", "intensity", "height", "zeros", "in_voxel", "surface", "relief"
]
TILE_FEATURES: tuple[Feature, ...] = ("in_voxel", "surface", "relief")
FEATURE_WIDTHS: dict[Feature, int] = {
    "coord": 3,
    "color": 3,
    "normal": 3,
    "intensity": 1,
    "height": 1,
    "zeros": 3,
    "in_voxel": 3,
    "surface": 26,
    "relief": 17,
}
PATCH_FEATURES = 6  # the entries of a covariance
FACE_FEATURES = 6  # three interior angles and three dihedral angles

# What becomes 0 on an axis: nothing, the lowest value, the middle of the range, or the mean.
Anchor = Literal["none", "min", "middle", "mean"]

_WIDEST_TILE = 1024
_WHOLE_SCAN_KEYS = (
    "frame",
    "centre",
    "clip",
    "thin_size",
    "clip_passes",
    "ball_points",
    "pass_centre",
    "votes",
)


def _check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be above 0, not {value}")


def _check_untiled(features: tuple[Feature, ...]) -> None:
    if tiled := [feature for feature in features if feature in TILE_FEATURES]:
        raise ValueError(f"the feature {tiled[0]} needs a scene with a tile_size")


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
        _check_untiled(self.features)
        if not 1 <= self.min_points <= self.points:
            raise ValueError(f"points ({self.points}) is below min_points ({self.min_points})")


@dataclass(frozen=True, kw_only=True)
class ScenePreparation(PointFeatures):
    """A scan in metres with Z up, seen one point a voxel. The steps run in the order below.

    With a `tile_size`, the network sees every point instead, a tile at a time, and the keys from
    `centre` to `votes` keep their defaults, but for `voxel_size`.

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
        tile_size: the side of the squares that are labelled one by one.
        tile_overlap: how far around a tile the network also sees, as a share of that side.
        tile_points, tile_voxels: the most points in one sample, and about the most voxels.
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
    tile_size: float | None = None
    tile_overlap: float = 0.1875
    tile_points: int = 2**17
    tile_voxels: int = 2**15

    @property
    def margin(self) -> float:
        """The width of the land around a tile that is seen with it."""
        return (self.tile_size or 0) * self.tile_overlap

    @property
    def window(self) -> float:
        """The side of a tile with its margins."""
        return (self.tile_size or 0) + 2 * self.margin

    def __post_init__(self) -> None:
        _check_positive(
            scale=self.scale,
            thin_size=self.thin_size,
            voxel_size=self.voxel_size,
            ball_points=self.ball_points,
            min_points=self.min_points,
            tile_size=self.tile_size,
        )
        if self.tile_size is None:
            _check_untiled(self.features)
        else:
            self._check_tiles()
        if self.frame == "sensor" and {*self.centre, *self.pass_centre} != {"none"}:
            raise ValueError("a sensor model is never centred")
        if self.clip and not all(self.clip[axis] < self.clip[axis + 3] for axis in range(3)):
            raise ValueError("clip must list three minima, then three maxima")
        if self.ball_points is not None and self.ball_points < self.min_points:
            raise ValueError("ball_points is below min_points")

    def _check_tiles(self) -> None:
        for key in _WHOLE_SCAN_KEYS:
            if getattr(self, key) != getattr(ScenePreparation, key):
                raise ValueError(f"a model with a tile_size cannot have this {key}")
        if "normal" in self.features:
            raise ValueError("a model with a tile_size takes the feature surface, not normal")
        if not 0 <= self.tile_overlap <= 1:
            raise ValueError(f"tile_overlap must lie from 0 to 1, not {self.tile_overlap}")
        if not 1 <= self.window / self.voxel_size <= _WIDEST_TILE:
            raise ValueError(f"a tile with its margins must be 1 to {_WIDEST_TILE} voxels wide")
        if min(self.tile_points, self.tile_voxels) <= self.min_points:
            raise ValueError("tile_points and tile_voxels must be above min_points")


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
