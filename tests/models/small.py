"""A small model of every network, with random weights."""

from functools import cache

import torch

from pointserve.models import folder
from pointserve.models.manifest import Manifest
from pointserve.models.probes import probe

SCENE = {"frame": "scene", "voxel_size": 0.05, "features": ["coord", "color"], "min_points": 16}
PTV3 = {
    "name": "ptv3",
    "strides": [2],
    "channels": [16, 32],
    "depths": [1, 1],
    "heads": [1, 2],
    "patch_sizes": [64, 64],
    "decoder_channels": [16],
    "decoder_depths": [1],
    "decoder_heads": [1],
}
TILES = {
    "frame": "scene",
    "voxel_size": 1.25,
    "tile_size": 64,
    "features": ["in_voxel", "surface", "relief"],
}
POINTWISE = {"in_channels": 46, "variant": "m2", "point_channels": 16}
PTV2 = {
    "name": "ptv2",
    "in_channels": 6,
    "channels": [16, 32],
    "depths": [1, 1],
    "groups": [2, 4],
    "neighbours": [8, 8],
    "grid_sizes": [0.15],
    "decoder_channels": [16],
    "decoder_depths": [1],
    "decoder_groups": [2],
    "decoder_neighbours": [8],
}
PTV1 = {"name": "ptv1", "channels": [16, 32], "depths": [1, 1], "neighbours": [8, 8]}
PCT = {"name": "pct", "channels": 8, "centres": [64, 32], "neighbours": 8, "depth": 2, "dropout": 0}
TRITRANS = {"name": "tritrans", "width": 32}
IMPROVED = {"signatures": 4, "position": "concatenate", "convolutions": 2, "depth": 3}

MODELS = {
    "ptv1": ("segmentation", PTV1 | {"in_channels": 6}, SCENE),
    "ptv2": ("segmentation", PTV2, SCENE),
    "ptv3": ("segmentation", PTV3, SCENE),
    "ptv3-tiles": ("segmentation", PTV3 | POINTWISE, TILES),
    "pct": ("classification", PCT | {"head_channels": [64, 32, 32]}, {"frame": "object"}),
    "tritrans": ("classification", TRITRANS, {"frame": "mesh", "faces": 300}),
    "tritrans-faces": (
        "segmentation",
        TRITRANS | IMPROVED,
        {"frame": "mesh", "faces": 300, "signatures": 4},
    ),
}


def manifest_of(name):
    task, network, preprocessing = MODELS[name]
    return Manifest(task=task, network=network, preprocessing=preprocessing, classes=tuple("abcd"))


def pack(clouds):
    points, features, _, cells = zip(*clouds, strict=True)
    bounds = torch.tensor([0, *map(len, points)]).cumsum(0)
    return (
        torch.cat(points),
        torch.cat(features),
        bounds,
        None if cells[0] is None else torch.cat(cells),
    )


@cache
def network_of(name):
    """Its norms are fitted to some inputs, or each layer would shrink the signal to nothing."""
    torch.manual_seed(0)
    manifest = manifest_of(name)
    network = manifest.build_network()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm1d):
            layer.momentum = 0.9
    with torch.no_grad():
        network(*pack([probe(manifest, size) for size in (100, 300, 600)]))
    return network.eval()


def save_model(name, parent):
    folder.save(parent / name, manifest_of(name), network_of(name))
    return parent / name
