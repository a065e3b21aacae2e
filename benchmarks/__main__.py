"""Times pointserve beside its peers, after checking that they give the same answers."""

import argparse
import json
import os
from importlib import import_module
from pathlib import Path

from .race import OURS, Result, run
from .report import milliseconds, times

# Modules of this package, each with default `SIZES` and `races(sizes)`.
SUITES = ("ops", "networks", "server", "command", "scaling", "files")
_HEADER = "Work", "Input", "pointserve", "Peer", "Its time", "Ratio", "Target", "Peak MB", "Note"


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--threads", type=int, help="for every side (default: one a core)")
    parser.add_argument("--sizes", type=int, nargs="+", help="points, in place of the usual sizes")
    parser.add_argument("--only", default="", metavar="TEXT", help="rows whose work has this text")
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing for each row")
    parser.add_argument("--quick", action="store_true", help="the smallest size, three rounds")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every runner's time")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    return args


def _row(result: Result) -> tuple[str, ...]:
    peers, seconds = result.shown_peers, result.seconds
    ours, *theirs = (milliseconds(seconds[side]) for side in (OURS, *peers))
    ratios = (times(seconds[peer] / seconds[OURS]) for peer in peers)
    peaks = ("?" if peak is None else f"{peak / 1e6:,.0f}" for peak in result.peak_bytes.values())
    verdicts = (
        target if verdict == "met" else f"{target} {verdict}"
        for target, verdict in result.verdicts.items()
    )
    note = result.note
    if share := result.share_of_best_rate:
        note = f"{share:.0%} of the matrix-product rate"
    against = map(" / ".join, (peers, theirs, ratios))
    return result.work, result.input, ours, *against, ", ".join(verdicts), " / ".join(peaks), note


def _print(cells: tuple[str, ...]) -> None:
    print("|", " | ".join(f"{cell:<12}" for cell in cells), "|", flush=True)


def main() -> None:
    args = _parse()
    if args.threads:
        os.environ["OMP_NUM_THREADS"] = str(args.threads)  # The peers read it when they load.
    import torch

    from pointserve.cli.runtime import set_up_process

    set_up_process(args.threads)
    threads = torch.get_num_threads()
    print(f"Threads: {threads}; {torch.backends.cpu.get_cpu_capability()}\n")
    _print(_HEADER)
    _print(("-" * 12,) * len(_HEADER))
    rows = []
    for name in args.suites or SUITES:
        suite = import_module(f".{name}", __package__)
        for race in suite.races(args.sizes or suite.SIZES[: 1 if args.quick else None]):
            if args.only.lower() in race.work.lower():
                result = run(race.quick(), 0) if args.quick else run(race, args.seconds)
                _print(_row(result))
                rows.append(result.to_json() | {"suite": name, "threads": threads})
                if args.json:  # After each row, since a whole run is long.
                    args.json.write_text(json.dumps(rows))


if __name__ == "__main__":
    main()
