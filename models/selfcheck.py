"""Runs a small form of each network under an engine, and compares it with the plain module."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from ..ops.selfcheck import Check, difference
from .engine import warming_up
from .gpu import FP32_TOLERANCE, HALF_TOLERANCE
from .manifest import Manifest
from .model import Model
from .probes import probe

_SCENE = {"frame": "scene", "voxel_size": 0.05, "features": ["coord", "color"], "min_points": 16}
_LEVELS = {"in_channels": 6, "channels": [32, 64], "depths": [1, 1]}
_DECODER = {"decoder_channels": [32], "decoder_depths": [1]}
_PTV2 = {"groups": [4, 8], "neighbours": [8, 16], "grid_sizes": [0.15]}
_PTV3 = {"strides": [2], "heads": [2, 4], "patch_sizes": [64, 64], "decoder_heads": [2]}
# Each network's task, settings and preprocessing. Between them they call every fused kernel.
_SMALL: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "ptv1": ("segmentation", _LEVELS | {"neighbours": [8, 16]}, _SCENE),
    "ptv2": (
        "segmentation",
        _LEVELS | _DECODER | _PTV2 | {"decoder_groups": [4], "decoder_neighbours": [8]},
        _SCENE,
    ),
    "ptv3": ("segmentation", _LEVELS | _DECODER | _PTV3, _SCENE),
    "pct": (
        "classification",
        {"channels": 16, "centres": [64, 32], "depth": 1},
        {"frame": "object"},
    ),
    "tritrans": ("segmentation", {"width": 32}, {"frame": "mesh"}),
}


def network_checks(**choices: str) -> Iterator[tuple[str, Check]]:
    """Each network's name, with its check. `choices` are a model's device, engine and precision."""
    return ((name, partial(_check, name, choices)) for name in _SMALL)


def _check(name: str, choices: dict[str, str]) -> str | None:
    task, settings, preprocessing = _SMALL[name]
    keys = {"task": task, "network": {"name": name, **settings}, "preprocessing": preprocessing}
    manifest = Manifest.model_validate({**keys, "classes": list("abcde")})
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        network = manifest.build_network().eval()
        # PyTorch's first weights shrink the signal in each layer, until the logits are all bias.
        for layer in network.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.weight.normal_(0, layer.in_features**-0.5)
    inputs, model = probe(manifest), Model(name, manifest, network, **choices)
    with warming_up(model.engine), torch.inference_mode():
        logits, expected = model.engine(*inputs), network(*inputs)
    half = choices["precision"] == "half"
    return difference(logits, expected, HALF_TOLERANCE if half else FP32_TOLERANCE)
