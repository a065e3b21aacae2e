import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict

import numba
import pytest

from pointserve.cli import compiling
from pointserve.geometry import read
from pointserve.models import load
from tests.conftest import ROOT
from tests.server.harness import CUBE

VASE = ROOT / "examples" / "vase.ply"


def imported_by(*words):
    command = [sys.executable, "-X", "importtime", "-m", "pointserve.cli", *map(str, words)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in report.splitlines()}


def test_help_imports_nothing_heavy():
    modules = imported_by("--help")
    assert "argparse" in modules and not modules & {"torch", "numba", "numpy", "pydantic"}


def test_predict_imports_only_what_it_needs(pointserve, model):
    pointserve("predict", VASE, "--model", model)  # Compiles the kernels, if nothing has yet.
    modules = imported_by("predict", VASE, "--model", model)
    assert "torch" in modules
    assert not modules & {"fastapi", "starlette", "uvicorn", "httpx", "prometheus_client"}
    assert not modules & {"open3d", "onnx", "onnxruntime", "laspy", "lazrs", "pyproj", "PIL"}
    assert not modules & {"torch._dynamo", "numba.np.linalg", "scipy.linalg"}  # compilers' parts


@pytest.mark.parametrize(
    ("words", "chosen", "spins"),
    [
        (["predict", VASE, "--model", "missing"], {}, 3000),
        (["evaluate", "missing", "data"], {}, 3000),
        (["predict", VASE, "--model", "missing"], {"OMP_WAIT_POLICY": "PASSIVE"}, 0),
    ],
)
def test_waiting_threads_soon_give_up_their_cores(words, chosen, spins):
    others = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment = others | chosen | {"OMP_DISPLAY_ENV": "VERBOSE"}
    command = [sys.executable, "-m", "pointserve.cli", *words]
    report = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", report)) == {str(spins)}


@pytest.mark.parametrize("terminal", [False, True])
def test_compiling_is_announced_once_on_a_terminal(terminal, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(numba.core.event, "_registered", defaultdict(list))
    compiling.announce_compiling.__wrapped__()
    for value in (1, 1.5):
        numba.njit(lambda number: number)(value)
    assert capsys.readouterr().err.count("compiling kernels") == terminal


def test_json_is_the_python_apis_answer(pointserve, model):
    status, printed, _ = pointserve("predict", VASE, "--model", model, "--on", "faces", "--json")
    expected = json.loads(load(model).predict(VASE, on="faces").to_json())
    assert (status, json.loads(printed)) == (0, {"file": str(VASE), **expected})


def test_folder_is_mirrored_past_a_bad_file(pointserve, model, tmp_path):
    (tmp_path / "in" / "deep").mkdir(parents=True)
    (tmp_path / "in" / "broken.ply").write_bytes(VASE.read_bytes()[:5000])
    (tmp_path / "in" / "deep" / "CUBE.OBJ").write_bytes(CUBE)
    command = "predict", tmp_path / "in", "--model", model, "--output", tmp_path / "out"
    status, _, errors = pointserve(*command)
    assert status == 1 and "broken.ply" in errors and "Traceback" not in errors
    assert len(read(tmp_path / "out" / "deep" / "CUBE.ply").fields["label"]) == 8


def test_an_input_is_never_overwritten(pointserve, model, tmp_path):
    mine = shutil.copy(VASE, tmp_path)
    (tmp_path / "link.ply").symlink_to(mine)
    for output in (mine, tmp_path / "link.ply"):
        status, _, errors = pointserve("predict", mine, "--model", model, "--output", output)
        assert status == 1 and "would be overwritten" in errors
    assert (tmp_path / "vase.ply").read_bytes() == VASE.read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.ply"], "missing.ply: No such file"),
        ([VASE, "--up", "north"], "up: "),
        ([VASE, "--model", "ptv9"], "nor a bundled model"),
        ([VASE, "--output", "labels.docx"], "must end in"),
        (["\x1b[2Jgone.ply"], r"\x1b[2Jgone.ply"),
    ],
)
def test_mistake_is_one_line(pointserve, model, words, message):
    status, printed, errors = pointserve("predict", "--model", model, *words)
    assert (status, printed, errors.count("\n")) == (1, "", 1) and message in errors


def test_device_variable_holds_for_every_command(pointserve, model, monkeypatch):
    monkeypatch.setenv("POINTSERVE_DEVICE", "cuda:99")
    status, _, errors = pointserve("predict", VASE, "--model", model)
    assert status == 1 and "cannot use the device cuda:99" in errors
    assert pointserve("predict", VASE, "--model", model, "--device", "cpu")[0] == 0


def test_a_model_folder_is_not_taken_for_a_folder_of_models(pointserve, model):
    status, _, errors = pointserve("models", "--models-dir", model)
    assert status == 1 and "the folder above it" in errors


def test_models_lists_bundled_and_own(pointserve, model):
    _, printed, _ = pointserve("models", "--models-dir", model.parent, "--json")
    tasks = {entry["name"]: entry["task"] for entry in json.loads(printed)["models"]}
    assert tasks.items() >= {("ptv1-objects", "classification"), ("tiny", "segmentation")}
    assert "ptv1-parts" in pointserve("models")[1]
