"""The published networks on a GPU, with random weights, from coordinates to logits."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointserve.models import networks
from pointserve.models.engine import start_engine, warming_up
from pointserve.models.graphs import PASSES_BEFORE

from ..inputs import cloud, size_name
from ..race import OURS, Race
from ..rooms import voxel_room
from .peers import Compiled, Plain

TARGET_SIZE = 100_000
_SCENE = "room"


class Entry(NamedTuple):
    """A network, and the precision of both sides.

    Attributes:
        size: the one size that it runs at, from the host and back, as a served object does.
        most_seconds: the time that we mean to stay under at TARGET_SIZE, on an H100.
    """

    work: str
    settings: networks.NetworkSettings
    precision: str = "fp32"
    size: int | None = None
    most_seconds: float | None = None


_SEG50 = networks.PointTransformerSettings(in_channels=6)
_PTV3 = networks.PointTransformerV3Settings()
ENTRIES = {
    "ptv1": Entry("PTv1 Seg50", _SEG50, most_seconds=15e-3 + 2e-6 * TARGET_SIZE / 4),
    "ptv2": Entry("PTv2", networks.PointTransformerV2Settings(in_channels=6)),
    "ptv3": Entry("PTv3 base, half", _PTV3, "half", most_seconds=20e-3),
    "ptv3-fp32": Entry("PTv3 base", _PTV3),
    "ptv1-object": Entry("PTv1 Seg50", _SEG50, size=1024),
    "pct": Entry("PCT", networks.PointCloudTransformerSettings(), size=1024),
    "tritrans": Entry("TriTransNet", networks.TriTransSettings(), size=500),
}


def finished(work: Callable[..., Any], *arguments: Any, **named: Any) -> Callable[[], Any]:
    """The work with a wait for the GPU, so that the host's clock can time it."""

    def run_and_wait() -> Any:
        result = work(*arguments, **named)
        torch.cuda.synchronize()
        return result

    return run_and_wait


def require(share: Tensor, least: float, what: str) -> None:
    if (share := share.float().mean()) < least:
        raise AssertionError(f"only {share:.1%} of the {what} agree")


def _check_logits(tolerance: float, answers: dict[str, Any]) -> None:
    ours = answers[OURS]
    for name, logits in answers.items():
        errors = (logits - ours).abs().amax(dim=1)
        require(errors <= tolerance * ours.abs().max(), 0.99, f"rows of {name}'s logits")


def _inputs(entry: Entry, size: int, device: torch.device) -> tuple[str, tuple[Tensor, ...]]:
    if entry.size is None:
        points, features, offsets, cells = voxel_room(size)
        there = points.to(device), features.to(device), offsets, cells.to(device)
        return f"{size_name(size)} {_SCENE}", there
    points = torch.from_numpy(cloud("object", size))
    inputs = points, torch.rand(size, entry.settings.in_channels), torch.tensor([0, size])
    if entry.settings.needs_cells:
        return f"{size} faces", (*inputs, torch.randint(size, (size, 3)))
    return f"{size_name(size)} object", inputs


def races(entry: Entry, sizes: Sequence[int], device: torch.device) -> Iterator[Race]:
    torch.manual_seed(0)
    classifies = isinstance(entry.settings, networks.PointCloudTransformerSettings)
    network = entry.settings.build("classification" if classifies else "segmentation", 13).eval()
    engine = start_engine(network, "torchscript", "cuda", entry.precision)
    half, fixed_size = entry.precision == "half", entry.size is not None
    dtype = torch.float16 if half else torch.float32
    peers = {
        "plain": Plain(network, device, dtype),
        "compiled": Compiled(network, device, dtype, fixed_size),
    }
    for size in [entry.size] if entry.size else sizes:
        name, inputs = _inputs(entry, size, device)
        if fixed_size:  # until our graph is recorded
            with warming_up(engine):
                engine(*inputs)
            for _ in range(PASSES_BEFORE + 1):
                engine(*inputs)
        yield Race(
            entry.work,
            name,
            finished(engine, *inputs),
            {name: finished(peer, *inputs) for name, peer in peers.items()},
            partial(_check_logits, 2e-2 if half else 1e-4),
            target=2,
            checked={
                name: finished(peer, *inputs, exact_picks=True) for name, peer in peers.items()
            },
            costly=("compiled",),
            in_process=False,
        )
