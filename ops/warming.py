"""Compiles every kernel ahead of its first real use."""

import torch

from .attention import AttentionWeights, vector_attention
from .dense import add_layer_norm, linear
from .faces import face_terms
from .grouped import GroupedWeights, grouped_attention
from .grouping import group, interpolate, pool_neighbours
from .neighbours import knn
from .offset import offset_attention
from .orders import curve_orders, hilbert_steps
from .patches import cut_patches, patch_attention
from .pooled import pool_linear
from .sampling import farthest_point_sample
from .sparse import adjacent_cells, sparse_convolution


def warm_up(device: torch.device | str = "cpu", network: str | None = None) -> None:
    """Run each op on one small cloud and on two larger ones, which take the threaded kernels.

    Given a network's name, leave out the slowly compiled ops that it has no use for.
    """
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=generator).to(device)

    for bounds in ([0, 16], [0, 16, 32], [0, 4096], [0, 4096, 8192]):  # small ones need no index
        offsets = torch.tensor(bounds)
        farthest_point_sample(random(bounds[-1], 3), offsets, offsets // 4)

    shapes = (4, 3), (4, 32), (2, 32), (33, 4), (5, 4), (2, 32)
    weights = AttentionWeights(*(random(*shape) for shape in shapes))
    for bounds in ([0, 16], [0, 4096, 8192]):
        offsets = torch.tensor(bounds)
        points, features = random(bounds[-1], 3), random(bounds[-1], 32)
        rows, distances = knn(points, offsets, points, offsets, 8)
        if network not in ("ptv1", "ptv2"):
            group(features, rows)
        interpolate(features, rows, distances)
        pool_neighbours(features, points, points, rows, weights.position_out)
        if network in (None, "ptv1"):
            vector_attention(features.repeat(1, 3), points, rows, weights)
        if network in (None, "ptv2"):
            shapes = (4, 32), (33, 16), (5, 16), (33, 32), (2, 32)
            grouped = GroupedWeights(*(random(*shape) for shape in shapes))
            grouped_attention(features.repeat(1, 2), points, rows, grouped)

    if network == "ptv1":  # Its program on a CPU has a linear step of its own.
        return
    for count in (16, 8192):
        features, order = random(count, 32), torch.arange(count, device=device)
        qkv = linear(features, random(32, 96), random(96))
        tokens, three = features[: count // 16], order.repeat(3, 1).T
        if network in (None, "pct", "tritrans"):
            offset_attention(tokens, qkv[: len(tokens)], torch.tensor([0, len(tokens)]), "relu")
        if network in (None, "pct"):
            pool_linear(features, three, features, random(32, 32), random(32))
        if network in (None, "tritrans"):
            face_terms(features, three)
        if network not in (None, "ptv3"):
            continue
        curve_orders(three, order, torch.full_like(order, 16), hilbert_steps().to(device), [2])
        add_layer_norm(features, features, random(2, 32))
        sparse_convolution(features, adjacent_cells(order, 3), random(27, 32, 8), random(8))
        patch_attention(qkv, order, cut_patches(torch.tensor([0, count]), 32), 32, 2, 1e-2)
