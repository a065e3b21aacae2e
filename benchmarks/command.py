"""`pointserve predict`: one file beside importing PyTorch, and a folder beside our server."""

import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch

from pointserve.cli.main import main
from pointserve.models import bundled_names, load
from tests.server.harness import Server

from . import file_inputs
from .flood import Flood, Shot, post_form
from .inputs import cloud
from .race import OURS, Race

# A folder's files. With one size, as in a quick run, no row starts a process for each timing.
SIZES = (16, 1_000)
_MODEL = "ptv1-parts"
_CLIENTS = 16
_EXAMPLES = Path(__file__).parents[1] / "examples"


def _python(*words: object) -> bytes:
    # Warm caches include Python's own.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def _predict_words(path: Path, model: str) -> list[str]:
    return [
        "predict",
        str(path),
        "--model",
        model,
        "--json",
        f"--threads={torch.get_num_threads()}",
    ]


def _predict(path: Path, model: str) -> bytes:
    return _python("-m", "pointserve.cli", *_predict_words(path, model))


def _predict_here(path: Path, model: str) -> bytes:
    """In this process, which has PyTorch and the kernels loaded, as a running server has."""
    printed = io.BytesIO()
    with io.TextIOWrapper(printed) as out, redirect_stdout(out), redirect_stderr(io.StringIO()):
        main(_predict_words(path, model))
        return printed.getvalue()


def _agree(line: bytes, reply: bytes) -> bool:
    """Within the rounding that a batch may add, which can tip a near tie."""
    ours, theirs = orjson.loads(line), orjson.loads(reply)
    key = "labels" if "labels" in theirs else "label"
    same = np.mean(np.array(ours[key]) == np.array(theirs[key]))
    return same > 0.99 and np.allclose(ours["confidence"], theirs["confidence"], atol=1e-3)


def _check_one(file: Path, model: str, answers: dict[str, Any]) -> None:
    if not _agree(answers[OURS], load(model).predict(file).to_json()):
        raise AssertionError("the command's answer is not the Python API's")


def _one_file_races() -> Iterator[Race]:
    for model in bundled_names():
        file = _EXAMPLES / ("village.laz" if model == "ptv3-aerial" else "vase.ply")
        yield Race(
            "predict, one file",
            f"{model}, {file.name}",
            partial(_predict, file, model),
            {"import torch": partial(_python, "-c", "import torch")},
            partial(_check_one, file, model),
            target=0.5,
            in_process=False,
        )


def _fill(folder: Path, count: int) -> list[bytes]:
    """Writes 500-face meshes and 1k-point clouds, no two alike, and returns a request for each."""
    points, faces = file_inputs.ring(256)
    requests = []
    for number in range(count):
        path = folder / f"{number:06}.{'ply' if number % 2 else 'obj'}"
        if number % 2:
            file_inputs.write(path, cloud("object", 1_000, number), None, binary=True)
        else:
            stretch = np.random.default_rng(number).uniform(0.5, 2, 3)
            file_inputs.write(path, (points * stretch).round(6), faces, binary=False)
        requests.append(post_form(f"/v1/segment?model={_MODEL}", path.name, path.read_bytes()))
    return requests


def _flood(server: Server, requests: list[bytes]) -> dict[int, int]:
    shots = [Shot("file", request, 1, 200) for request in requests]
    return Flood(server.port, None, shots).run(600, clients=_CLIENTS, most=len(shots)).statuses


def _check_folder(server: Server, folder: Path, answers: dict[str, Any]) -> None:
    files, lines = sorted(folder.iterdir()), answers[OURS].splitlines()
    if answers["our server"] != {200: len(files)}:
        raise AssertionError(f"the server replied {dict(answers['our server'])}")
    for file, line in zip(files, lines, strict=True):
        reply = server.client.post(f"/v1/segment?model={_MODEL}", content=file.read_bytes())
        if not _agree(line, reply.content):
            raise AssertionError(f"the command's answer for {file.name} is not the server's")


def races(sizes: Sequence[int]) -> Iterator[Race]:
    ways = {"predict, a folder, once started": _predict_here}
    if len(sizes) > 1:
        yield from _one_file_races()
        ways["predict, a folder"] = _predict
    with (
        Server(_MODEL, "--threads", torch.get_num_threads()) as server,
        tempfile.TemporaryDirectory() as name,
    ):
        folder, count = Path(name), max(sizes)
        peers = {"our server": partial(_flood, server, _fill(folder, count))}
        check = partial(_check_folder, server, folder)
        for work, way in ways.items():
            ours = partial(way, folder, _MODEL)
            yield Race(
                work, f"{count:,} small files", ours, peers, check, target=1, in_process=False
            )
