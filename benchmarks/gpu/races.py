"""Times sampling, kNN and the networks on a GPU, beside their peers, and prints the table."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from pointserve.models.device import DeviceError, choose_device

from ..inputs import KINDS, cloud, size_name
from ..race import OURS, Race, Result, run
from . import baseline, networks
from .networks import ENTRIES, TARGET_SIZE, finished, require

SIZES = (4_000, 40_000, 100_000, 200_000)
WORKS = ("ops", *ENTRIES)
_OP_TARGET = 5  # at TARGET_SIZE, on an H100
_NEIGHBOURS = 16
_SECONDS = 1  # of timing for each row


# The baseline fuses multiply and add, as the research code does, so near ties may go either way.
def _check_picks(answers: dict[str, Any]) -> None:
    require(torch.isin(answers[OURS], answers["baseline"]), 0.99, "picks")


def _check_neighbours(answers: dict[str, Any]) -> None:
    (rows, distances), (their_rows, their_distances) = answers[OURS], answers["baseline"]
    torch.testing.assert_close(distances, their_distances, rtol=1e-5, atol=0)
    require(rows == their_rows, 0.999, "neighbours")


def op_races(size: int, device: torch.device) -> Iterator[Race]:
    """Ours are called as a network calls them, without the public functions' argument checks."""
    offsets, target = torch.tensor([0, size]), _OP_TARGET if size == TARGET_SIZE else None
    for kind in KINDS:
        points = torch.from_numpy(cloud(kind, size)).to(device)
        for work, name, arguments, check in (
            ("sampling", "farthest_point_sample", (offsets // 4,), _check_picks),
            ("kNN", "knn", (points, offsets, _NEIGHBOURS), _check_neighbours),
        ):
            ours, theirs = (
                finished(getattr(side, name), points, offsets, *arguments)
                for side in (torch.ops.pointserve, baseline)
            )
            label = f"{size_name(size)} {kind}"
            yield Race(work, label, ours, {"baseline": theirs}, check, target, in_process=False)


def _print(*cells: str) -> None:
    print("|", " | ".join(cells), "|")


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.2f} ms"


def _print_result(result: Result, most_seconds: float | None = None) -> None:
    ours, verdicts = result.seconds[OURS], result.verdicts
    if most_seconds:
        verdicts[f"{1000 * most_seconds:g} ms"] = "met" if ours < most_seconds else "missed"
    peers = (f"{name} {_milliseconds(s)}" for name, s in result.seconds.items() if name != OURS)
    targets = ", ".join(f"{target} {verdict}" for target, verdict in verdicts.items())
    times = _milliseconds(ours), ", ".join(peers), f"{result.ratio:.1f}x"
    _print(result.work, result.input, *times, targets)


def report(
    works: Sequence[str], sizes: Sequence[int], device: torch.device, compiled: bool = False
) -> None:
    _print("Work", "Input", OURS, "Peers", "Ratio", "Targets")
    _print(*["---"] * 6)
    for work in works:
        if work == "ops":
            for race in (race for size in sizes for race in op_races(size, device)):
                _print_result(run(race, _SECONDS))
            continue
        for race in networks.races(ENTRIES[work], sizes, device):
            at_target = race.input.split()[0] == size_name(TARGET_SIZE)
            result = run(race if compiled else replace(race.quick(), target=None), _SECONDS)
            _print_result(result, ENTRIES[work].most_seconds if at_target else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, help="points")
    parser.add_argument("--compiled", action="store_true", help="add the torch.compile peer")
    parser.add_argument("--describe", action="store_true", help="only name the GPU")
    args = parser.parse_args()
    try:
        device = choose_device("cuda")
        print(f"\n{torch.cuda.get_device_name(device)}, torch {torch.__version__}\n")
        if not args.describe:
            report(args.works, args.sizes, device, args.compiled)
    except DeviceError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
