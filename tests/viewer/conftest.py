import json
import shutil

import pytest

from tests.conftest import ROOT
from tests.models.small import save_model
from tests.server.harness import Server, tiny_model
from tests.viewer.browser import KEY, Viewer, chromium

BACK, SEAT, LEGS = "constructor", "<img src=x onerror=alert(1)>", "脚"
MAX_POINTS = 5000  # A larger file needs a job.

# While the file `hold` exists, no prediction ends.
_HOLDING = """
import pathlib, time
from pointserve.models.pipeline import Pipeline
finish = Pipeline.finish
def held(*given):
    while pathlib.Path({!r}).exists():
        time.sleep(0.02)
    return finish(*given)
Pipeline.finish = held
"""


def renamed_parts(folder):
    shutil.copytree(ROOT / "models/bundled/ptv1-parts", folder)
    manifest = json.loads((folder / "model.json").read_text())
    names = {"back": (BACK, "#e02020"), "seat": (SEAT, "#20c020"), "legs": (LEGS, "#2040f0")}
    for part, (name, color) in names.items():
        at = manifest["classes"].index(f"chair/{part}")
        manifest["classes"][at], manifest["colors"][at] = name, color
    (folder / "model.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture(scope="package")
def hold(tmp_path_factory):
    return tmp_path_factory.mktemp("switches") / "hold"


@pytest.fixture(scope="package")
def server(tmp_path_factory, hold):
    """With a key, and under the prefix /3d. `ptv1` is a scene model that needs colours."""
    root = tmp_path_factory.mktemp("models")
    models = renamed_parts(root / "parts"), tiny_model(root / "kinds", "classification")
    options = "--max-points", MAX_POINTS, "--threads", 1, "--root-path", "/3d"
    with Server(
        *models,
        save_model("ptv1", root),
        *options,
        env={"POINTSERVE_API_KEYS": KEY, "NUMBA_DEBUG_CACHE": 1},
        prelude=_HOLDING.format(str(hold)),
    ) as running:
        running.client.headers["Authorization"] = f"Bearer {KEY}"
        yield running


@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def tab(server, browser):
    viewer = Viewer(browser, f"{server.url}/3d")
    yield viewer
    viewer.context.close()
    assert viewer.complaints == []


@pytest.fixture
def viewer(tab):
    return tab.open()
