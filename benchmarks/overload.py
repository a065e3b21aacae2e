"""Finds a server's capacity, then offers it ten times that, in good, bad and oversized files."""

import argparse
import gzip
import os
import statistics
from pathlib import Path

import orjson

from tests.server.harness import CUBE, Server, cloud_ply

from .flood import Flood, Outcome, Shot, post

CLIENTS = (1, 4, 16, 64)
_PEAK_TRIALS = 4  # The peak is measured for as long as this many trials, twice.
_ROUNDING = 1e-3


def mixed_files(server: Server, model: str) -> list[Shot]:
    """Of a hundred requests to a classifier, 85 are good, 10 bad and 5 oversized."""
    target = f"/v1/classify?model={model}"

    def good(name: str, body: bytes) -> Shot:
        alone = server.client.post(target, content=body).raise_for_status().json()

        def is_right(reply: bytes) -> bool:
            given = orjson.loads(reply)
            close = abs(given["confidence"] - alone["confidence"]) < _ROUNDING
            return close and given["label"] == alone["label"]

        return Shot(name, post(target, body), 17, 200, is_right)

    def refused(request: bytes, weight: float, status: int, code: str) -> Shot:
        return Shot(code, request, weight, status, lambda reply: code.encode() in reply)

    cloud = cloud_ply(1024)
    too_many = cloud.replace(b"vertex 1024", b"vertex 99000000")
    return [
        *(good(f"{size} points", cloud_ply(size, size)) for size in (1024, 1500, 2048)),
        good("gzip", gzip.compress(cloud)),
        good("mesh", CUBE),
        refused(post(target, cloud[:-9]), 5, 422, "truncated"),
        refused(post(target, b"<!doctype html><html></html>"), 5, 422, "not_this_format"),
        refused(post(target, too_many), 2.5, 413, "too_large"),
        refused(post(target, b"", declared=1 << 30), 2.5, 413, "too_large"),
    ]


def growth(outcome: Outcome) -> float:
    """From the run's second tenth, by when the queue has filled, to its last."""
    sizes, tenth = outcome.resident_bytes, max(len(outcome.resident_bytes) // 10, 1)
    return statistics.median(sizes[-tenth:]) / statistics.median(sizes[tenth : 2 * tenth]) - 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overload", description=__doc__)
    parser.add_argument("--model", default="ptv1-objects", help="a classifier's name or folder")
    parser.add_argument("--seconds", type=float, default=120, help="of overload")
    parser.add_argument("--trial", type=float, default=5, help="seconds at each number of clients")
    parser.add_argument("--factor", type=float, default=10, help="times the capacity")
    parser.add_argument(
        "--share-cores", action="store_true", help="give the server every core, the clients' too"
    )
    args, server_options = parser.parse_known_args()

    cores = sorted(os.sched_getaffinity(0))
    apart = len(cores) > 1 and not args.share_cores
    os.sched_setaffinity(0, cores[apart:])  # The server inherits this.
    with Server(args.model, "--threads", len(cores[apart:]), *server_options) as server:
        os.sched_setaffinity(0, cores[:1] if apart else cores)
        flood = Flood(server.port, server.pid, mixed_files(server, Path(args.model).name))
        trials = [flood.run(args.trial, clients=count) for count in CLIENTS]
        for count, trial in zip(CLIENTS, trials, strict=True):
            print(f"{count:>2} clients: {trial.completed / trial.seconds:,.0f} good files a second")
        # The best of several trials is partly luck, and the machine's speed drifts meanwhile.
        best = max(zip(CLIENTS, trials, strict=True), key=lambda pair: pair[1].completed)[0]
        before = flood.run(_PEAK_TRIALS * args.trial, clients=best)
        capacity = before.sent / before.seconds
        outcome = flood.run(args.seconds, rate=args.factor * capacity)
        after = flood.run(before.seconds, clients=best)

    offered, goodput = outcome.sent / outcome.seconds, outcome.completed / outcome.seconds
    peaks = [run.completed / run.seconds for run in (before, after)]
    print(f"Peak, with {best} clients: {peaks[0]:,.0f} a second before, {peaks[1]:,.0f} after")
    share, probes = goodput / max(peaks), outcome.probe_seconds
    wrong = sum((each.wrong for each in (*trials, before, after)), outcome.wrong)
    median, slowest = 1e3 * statistics.median(probes), 1e3 * max(probes)
    memory = f"{growth(outcome):+.1%}, at most {max(outcome.resident_bytes) >> 20} MiB"
    print("Replies:", ", ".join(f"{n:,} of {s}" for s, n in sorted(outcome.statuses.items())))
    checks = {
        f"Offered {offered:,.0f} a second, {offered / capacity:.1f} times the capacity": (
            offered > 0.95 * args.factor * capacity
        ),
        f"Wrong replies: {dict(wrong) or 'none'}": not wrong,
        f"Completed {goodput:,.0f} a second, {share:.0%} of the peak (over 85%)": share > 0.85,
        f"/healthz: median {median:.0f} ms, slowest {slowest:.0f} ms (100 ms)": slowest < 100,
        f"Memory: {memory} (under 5%)": growth(outcome) < 0.05,
    }
    for line, met in checks.items():
        print(line + ("" if met else ": missed"))
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    raise SystemExit(main())
