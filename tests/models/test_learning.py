"""Every network can fit a few shapes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pointserve.geometry.examples import example_shape
from pointserve.geometry.prepare import prepare
from pointserve.geometry.specs import ObjectPreparation
from pointserve.models import Model

from .small import MODELS, manifest_of, pack


@pytest.mark.parametrize("name", MODELS)
def test_a_network_overfits_four_shapes(name):
    manifest = manifest_of(name)
    spec = manifest.preprocessing
    if isinstance(spec, ObjectPreparation):
        spec = replace(spec, points=256)
    clouds, labels = [], []
    for number, stretch in enumerate([(1, 1, 1), (1, 1, 3), (2, 1, 1), (1, 2, 2)]):
        shape = example_shape(spec, 100 + 10 * number)
        (sample,) = prepare(replace(shape, points=shape.points * stretch), spec)
        arrays = sample.points, sample.features, sample.slots, sample.cells
        clouds.append([None if array is None else torch.from_numpy(array) for array in arrays])
        across = sample.points[:, :2] - sample.points[:, :2].mean(axis=0) * (name == "ptv3-tiles")
        outside = np.linalg.norm(across / abs(across).max(axis=0), axis=1) > 0.72
        labels.append([number] if manifest.task == "classification" else outside.astype(np.int64))
    batch, labels = pack(clouds), torch.from_numpy(np.concatenate(labels))

    torch.manual_seed(0)
    network = manifest.build_network()
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 60)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(*batch), labels).backward()
        optimizer.step()
        schedule.step()
    assert [name for name, weight in network.named_parameters() if weight.grad is None] == []
    assert labels.bincount().max() < 0.7 * len(labels)
    served = Model(name, manifest, network.eval()).logits(*batch)
    assert (served.argmax(dim=1) == labels).float().mean() > 0.95
