"""A scene as a bare network takes it."""

import torch
from torch import Tensor

from pointserve.geometry.voxels import Voxels

from .inputs import cloud

VOXEL_SIZE = 0.04


def voxel_room(size: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`size` voxels of a room, which grows with them so that its surfaces stay densely filled."""
    points = cloud("room", 4 * size) * (size / 150_000) ** 0.5
    voxels = Voxels(points, VOXEL_SIZE)
    torch.manual_seed(0)
    kept = torch.randperm(len(voxels))[:size]
    seen, cells = (
        torch.from_numpy(points[voxels.firsts])[kept],
        torch.from_numpy(voxels.cells())[kept],
    )
    features = torch.cat([seen, torch.rand(len(seen), 3)], dim=1)
    return seen, features, torch.tensor([0, len(seen)]), cells
