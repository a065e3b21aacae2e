"""TriTransNet: a transformer whose tokens are a mesh's faces, as a classifier or a segmenter.

Its `points` are the faces' centroids, its `features` their six angles followed by any heat kernel
signatures, and its `cells` the three faces across each face's edges, counted within the mesh.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ... import ops
from ...geometry.specs import FACE_FEATURES
from .base import Network, Settings, Task
from .clusters import cloud_of_rows
from .layers import Affine, CloudMeans, LinearNorm, cloud_means
from .offset_attention import OffsetAttention, Tokens, lay_out


@dataclass(frozen=True)
class TriTransSettings(Settings):
    """The network's shape. The defaults are its base form.

    Attributes:
        signatures: how many heat kernel signatures encode position; with 0, the centroids do.
        position: whether each attention layer adds the position encoding, or concatenates it.
        convolutions: the face convolutions that the angles pass through.
        depth, width: of the attention layers.
    """

    name: Literal["tritrans"] = "tritrans"
    signatures: int = 0
    position: Literal["add", "concatenate"] = "add"
    convolutions: int = 1
    depth: int = 2
    width: int = 128

    def __post_init__(self) -> None:
        if min(self.convolutions, self.depth) < 1 or self.signatures < 0:
            raise ValueError("convolutions and depth must be positive, and signatures not negative")
        if self.width < 4 or self.width % 4:
            raise ValueError("width must be a positive multiple of 4")

    @property
    def in_channels(self) -> int:
        return FACE_FEATURES + self.signatures

    @property
    def needs_cells(self) -> bool:
        return True

    def check_cells(self, cells: Tensor, offsets: Tensor) -> None:
        for own in cells.split(offsets.diff().tolist()):
            if own.min() < 0 or own.max() >= len(own):
                raise ValueError("cells must hold each face's neighbours, counted within its mesh")

    def build(self, task: Task, classes: int) -> Network:
        return TriTransNet(self, task, classes)


class Faces(NamedTuple):
    """A batch of meshes. The last three are the fields of `Tokens`."""

    centroids: Tensor  # (N, 3)
    neighbours: Tensor  # (N, 3) rows of the batch; a face's own row where an edge is open
    mesh_of_row: Tensor  # (N,)
    offsets: Tensor
    slots: Tensor
    places: Tensor


class FacePlan(nn.Module):
    def forward(self, points: Tensor, offsets: Tensor, cells: Tensor | None = None) -> list[Faces]:
        if cells is None:
            raise ValueError("TriTransNet needs each face's neighbours as cells")
        tokens = lay_out(offsets, points.device)
        if len(offsets) == 2:  # A lone mesh is so quick that the steps below would show.
            meshes, neighbours = cells.new_zeros(len(cells)), cells
        else:
            meshes = cloud_of_rows(offsets, points.device)
            neighbours = cells + tokens.offsets.index_select(0, meshes)[:, None]
        return [Faces(points, neighbours, meshes, tokens.offsets, tokens.slots, tokens.places)]


class GeluLayer(LinearNorm):
    """A linear layer, BatchNorm and GELU."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias, relu=False)

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        return nn.functional.gelu(super().forward(features, residual))

    def fused(self) -> nn.Module:
        return Affine(self.matrix(), gelu=True)


class FaceConv(nn.Module):
    """A convolution over a face and its three neighbours in any order, then BatchNorm and GELU."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mix = GeluLayer(4 * inputs, outputs)

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        return self.mix(ops.face_terms_naive(features, neighbours))

    def fused(self) -> nn.Module:
        return FusedFaceConv(self)


class FusedFaceConv(nn.Module):
    def __init__(self, plain: FaceConv) -> None:
        super().__init__()
        self.mix = plain.mix.fused()

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        return self.mix(ops.face_terms(features, neighbours))


class MeshMeans(CloudMeans):
    def fused(self) -> nn.Module:
        return FusedMeshMeans()


class FusedMeshMeans(nn.Module):
    """On a CPU, mesh by mesh: `segment_reduce` is not vectorised there."""

    def forward(self, features: Tensor, offsets: Tensor) -> Tensor:
        if features.device.type != "cpu":
            return cloud_means(features, offsets)
        if len(offsets) == 2:
            return features.mean(dim=0, keepdim=True)
        return torch.stack([mesh.mean(dim=0) for mesh in features.tensor_split(offsets[1:-1])])


class Stage(nn.Module):
    """Brings in the position encoding, then attends."""

    def __init__(self, settings: TriTransSettings) -> None:
        super().__init__()
        width = settings.width
        self.merge = (
            LinearNorm(2 * width, width, relu=False) if settings.position == "concatenate" else None
        )
        self.attention = OffsetAttention(width, value_bias=False, gelu=True)

    def forward(self, features: Tensor, position: Tensor, tokens: Tokens) -> Tensor:
        if self.merge is None:
            features = features + position
        else:
            features = self.merge(torch.cat([features, position], dim=1))
        return self.attention(features, tokens)


class TriTransNet(Network):
    sized_by_offsets = True

    def __init__(self, settings: TriTransSettings, task: Task, classes: int) -> None:
        super().__init__()
        width, joined = settings.width, settings.depth * settings.width
        self.angles = FACE_FEATURES
        self.has_signatures = settings.signatures > 0
        self.segments = task == "segmentation"
        self.plan = FacePlan()
        self.embedding = FaceConv(FACE_FEATURES, width)
        self.convolutions = nn.ModuleList(
            FaceConv(width, width) for _ in range(settings.convolutions - 1)
        )
        self.position = FaceConv(settings.signatures or 3, width)
        self.stages = nn.ModuleList(Stage(settings) for _ in range(settings.depth))
        self.means = MeshMeans()
        self.hidden = GeluLayer(joined * (1 + self.segments), width, bias=False)
        self.output = nn.Linear(width, classes)

    def layers(self, features: Tensor, plan: list[Faces]) -> Tensor:
        faces = plan[0]
        tokens = Tokens(faces.offsets, faces.slots, faces.places)
        places = features[:, self.angles :] if self.has_signatures else faces.centroids
        position = self.position(places.to(features.dtype), faces.neighbours)
        features = self.embedding(features[:, : self.angles], faces.neighbours)
        for convolution in self.convolutions:
            features = features + convolution(features, faces.neighbours)
        outputs: list[Tensor] = []
        for stage in self.stages:
            features = stage(features, position, tokens)
            outputs.append(features)
        joined = torch.cat(outputs, dim=1)
        summary = self.means(joined, faces.offsets)
        if self.segments:  # Each face is read beside the mean of its mesh.
            summary = torch.cat([joined, summary.index_select(0, faces.mesh_of_row)], dim=1)
        return self.output(self.hidden(summary))
