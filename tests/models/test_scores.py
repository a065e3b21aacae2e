"""The scores in the bundled manifests, measured again on the public test splits."""

import json
import tarfile

import pytest

from pointserve.cli.main import main
from pointserve.models import load
from tests.conftest import shared


@pytest.mark.parametrize(
    ("name", "sets"),
    [
        ("ptv1-objects", ["modelnet40"]),
        ("ptv1-parts", ["coseg-aliens", "coseg-chairs", "coseg-vases", "human-body"]),
        ("tritrans-shrec11", ["shrec11"]),
        ("tritrans-body", ["human-body"]),
    ],
)
def test_manifest_states_the_measured_score(name, sets, tmp_path, capsys):
    for data in sets:
        with tarfile.open(shared(f"data/{data}-test.tar.xz")) as archive:
            archive.extractall(tmp_path, filter="data")
    folder = tmp_path if len(sets) > 1 else tmp_path / f"{sets[0]}-test"
    assert main(["evaluate", name, str(folder), "--json"]) == 0
    measured = json.loads(capsys.readouterr().out)
    for measure, stated in load(name).manifest.scores["test"].items():
        # Another CPU rounds otherwise, which can tip a few close calls.
        assert measured[measure] == pytest.approx(stated, abs=0.002)
