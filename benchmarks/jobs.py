"""Times whole surveys through `/v1/jobs`, and the small requests that are sent meanwhile."""

import argparse
import re
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import laspy
import numpy as np

from tests.server.harness import Server, cloud_ply

from .inputs import size_name
from .surveys import write_survey

SMALL_MODEL, SMALL_POINTS = "ptv1-objects", 2048
_PAUSE = 0.25  # seconds between small requests
_HEADER = "Points", "Time", "Times the first", "Peak memory", "Small requests: median, 99%, slowest"


@dataclass(frozen=True)
class Measurement:
    """From the start of the upload to the end of the download. Memory is the whole server's."""

    seconds: float
    peak_bytes: int
    small_seconds: list[float]


def measure(model: str, count: int, *server_options: object) -> Measurement:
    """Label a survey on a new server, and check what comes back. Linux only."""
    with tempfile.TemporaryDirectory() as name:
        survey, labelled = Path(name, "survey.laz"), Path(name, "labelled.laz")
        write_survey(survey, count)
        with Server(model, SMALL_MODEL, *server_options) as server:
            started = time.perf_counter()
            small_seconds = _label(server.client, Path(model).name, survey, labelled)
            seconds = time.perf_counter() - started
            status = Path(f"/proc/{server.pid}/status").read_text()
        _check(survey, labelled)
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", status)
    return Measurement(seconds, int(kibibytes) << 10, small_seconds)


def _label(client: httpx.Client, model: str, survey: Path, labelled: Path) -> list[float]:
    with survey.open("rb") as file:
        reply = client.post("/v1/jobs", params={"model": model, "output": "laz"}, content=file)
    job = reply.raise_for_status().json()
    small, small_seconds = cloud_ply(SMALL_POINTS), []
    while job["state"] in ("queued", "running"):
        time.sleep(_PAUSE)
        started = time.perf_counter()
        client.post(f"/v1/classify?model={SMALL_MODEL}", content=small).raise_for_status()
        small_seconds.append(time.perf_counter() - started)
        job = client.get(f"/v1/jobs/{job['id']}").json()
    assert job["state"] == "done", job
    with client.stream("GET", f"/v1/jobs/{job['id']}/result") as result, labelled.open("wb") as out:
        out.writelines(result.raise_for_status().iter_bytes())
    return small_seconds


def _check(survey: Path, labelled: Path) -> None:
    """Every point is back in its place, with a label."""
    with laspy.open(survey) as before, laspy.open(labelled) as after:
        blocks = (file.chunk_iterator(1_000_000) for file in (before, after))
        for sent, back in zip(*blocks, strict=True):
            assert all(np.array_equal(sent[name], back[name]) for name in ("X", "Y", "Z", "red"))
            assert back["label"].min() >= 0 and back["confidence"].min() > 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
    parser.add_argument("--model", default="ptv3-aerial", help="a scene model's name or folder")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2_000_000, 20_000_000])
    args, server_options = parser.parse_known_args()
    for cells in (_HEADER, ["---"] * len(_HEADER)):
        print("|", " | ".join(cells), "|")
    first = None
    for count in args.sizes:
        result = measure(args.model, count, *server_options)
        first, small = first or result, result.small_seconds
        waits = statistics.median(small), float(np.quantile(small, 0.99)), max(small)
        cells = (
            size_name(count),
            f"{result.seconds:.1f} s",
            f"{result.seconds / first.seconds:.1f}",
            f"{result.peak_bytes / 2**30:.2f} GiB",
            ", ".join(f"{wait:.2f} s" for wait in waits),
        )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
