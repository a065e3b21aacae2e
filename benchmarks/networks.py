"""Whole networks under each engine, from coordinates to logits.

The bundled models have their own weights, and the published networks random ones.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointserve.geometry import Shape
from pointserve.geometry.prepare import prepare
from pointserve.geometry.samples import Hints
from pointserve.geometry.specs import (
    MeshPreparation,
    ObjectPreparation,
    Preparation,
    ScenePreparation,
)
from pointserve.models import Model, networks
from pointserve.models.catalog import locate
from pointserve.models.engine import Engine, warming_up
from pointserve.models.folder import read_manifest, read_network
from pointserve.models.manifest import Manifest
from pointserve.models.packing import pack
from pointserve.models.probes import Inputs, probe

from .arithmetic import measure
from .compiled import Compiled
from .inputs import cloud, size_name
from .plain import Plain
from .race import Race
from .rooms import VOXEL_SIZE, voxel_room

SIZES = (1_000, 4_000, 40_000, 200_000)
_ONNX_SIZE = 4_000
_ROOM = ScenePreparation(voxel_size=VOXEL_SIZE, features=("coord", "color"), min_points=256)


class Entry(NamedTuple):
    """A network. One with a `size` runs at that, and at four times it.

    Attributes:
        make: gives the manifest and the plain network.
        dense: it is bound by matrix products, and not by gathering neighbours.
    """

    work: str
    make: Callable[[], tuple[Manifest, networks.Network]]
    size: int | None = None
    dense: bool = False


def _published(
    settings: networks.NetworkSettings, preprocessing: Preparation = _ROOM
) -> tuple[Manifest, networks.Network]:
    manifest = Manifest(
        task="segmentation" if preprocessing is _ROOM else "classification",
        network=settings,
        preprocessing=preprocessing,
        classes=tuple(map(str, range(13))),
    )
    torch.manual_seed(0)
    return manifest, manifest.build_network().eval()


def _bundled(name: str) -> tuple[Manifest, networks.Network]:
    manifest = read_manifest(locate(name))
    network = read_network(locate(name), manifest)
    assert isinstance(network, networks.Network)
    return manifest, network


_PCT = networks.PointCloudTransformerSettings(), ObjectPreparation()
_TRITRANS = networks.TriTransSettings(), MeshPreparation()
ENTRIES = (
    Entry("PTv1 Seg50", partial(_published, networks.PointTransformerSettings(in_channels=6))),
    Entry("ptv1-objects", partial(_bundled, "ptv1-objects"), 1024),
    Entry("ptv1-parts", partial(_bundled, "ptv1-parts"), 1024),
    Entry("PTv2", partial(_published, networks.PointTransformerV2Settings(in_channels=6))),
    Entry("PTv3 base", partial(_published, networks.PointTransformerV3Settings()), dense=True),
    Entry("PCT", partial(_published, *_PCT), 1024, dense=True),
    Entry("TriTransNet", partial(_published, *_TRITRANS), 500, dense=True),
)


def _inputs(manifest: Manifest, size: int) -> tuple[str, Inputs]:
    if manifest.preprocessing.frame == "mesh":
        return f"{size} faces", probe(manifest, size)
    if manifest.preprocessing.frame == "scene":
        return f"{size_name(size)} room", voxel_room(size)
    spec = replace(manifest.preprocessing, points=size)
    sample = next(iter(prepare(Shape(cloud("object", size).astype(float)), spec, Hints())))
    return f"{size_name(size)} object", pack([sample], False)


def _check_logits(answers: dict[str, Any]) -> None:
    expected = answers["plain"]
    spread = expected.std(dim=0).mean() if len(expected) > 1 else 0.01 * expected.std()
    for name, logits in answers.items():
        # A peer may swap two neighbours that tie for the last place, which moves a few rows.
        close = (logits - expected).abs().amax(dim=1) <= 1e-3 * spread
        if (share := close.float().mean()) < 0.99:
            raise AssertionError(f"only {share:.1%} of {name}'s rows have plain's logits")


def _start(manifest: Manifest, network: networks.Network, name: str) -> Engine:
    engine = Model("", manifest, network, device="cpu", engine=name).engine
    with warming_up(engine):
        return engine


def _run(engine: Callable[[], Engine], inputs: Inputs) -> Tensor:
    return engine()(*inputs)


def _races(entry: Entry, sizes: Sequence[int]) -> Iterator[Race]:
    manifest, network = entry.make()
    fixed = entry.size is not None
    peers = {"plain": Plain(network), "compiled": Compiled(network, fixed, fixed and entry.dense)}
    # Started by the first run, so that a row that is left out costs nothing.
    ours, onnx = (cache(partial(_start, manifest, network, way)) for way in ("torchscript", "onnx"))
    own_sizes = (entry.size, 4 * entry.size)[: len(sizes)] if entry.size else sizes
    for size in own_sizes:
        name, inputs = _inputs(manifest, size)
        race = Race(
            entry.work,
            name,
            partial(_run, ours, inputs),
            {name: partial(peer, *inputs) for name, peer in peers.items()},
            _check_logits,
            shows_every_peer=True,
            checked={
                name: partial(peer, *inputs, exact_picks=True) for name, peer in peers.items()
            },
            costly=("compiled",),
        )
        if entry.dense:
            yield replace(race, target=2, arithmetic=partial(measure, network, inputs))
        else:
            targets = {"plain": 5.0, "compiled": 2.0}
            yield replace(race, peer_targets=targets, memory_targets={"plain": 0.25})
        if size == (entry.size or min(sizes, key=lambda size: abs(size - _ONNX_SIZE))):
            yield replace(
                race.quick(), work=f"{entry.work}, ONNX", ours=partial(_run, onnx, inputs)
            )


def races(sizes: Sequence[int]) -> Iterator[Race]:
    for entry in ENTRIES:
        yield from _races(entry, sizes)
