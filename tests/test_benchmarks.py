"""Keeps the benchmarks working. They check their own answers; nothing here looks at a time."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from benchmarks import networks, ops
from benchmarks.__main__ import SUITES
from benchmarks.arithmetic import count_operations
from benchmarks.plain import Plain
from benchmarks.race import OURS, Arithmetic, Result, run
from pointserve.models.networks import TriTransSettings

from .conftest import ROOT
from .models.small import network_of


def test_quick_run(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--quick", "--json", tmp_path / "rows.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert {row["suite"] for row in rows} == set(SUITES)

    page = tmp_path / "page.md"
    page.write_text(
        f"Above\n<!-- table of {' '.join(SUITES)} -->\nold\n<!-- end of table -->\nBelow\n"
    )
    (tmp_path / "pictures").mkdir()
    command = [sys.executable, "-m", "benchmarks.report", tmp_path / "rows.json", "--page", page]
    subprocess.run(command, cwd=ROOT, check=True)
    lines = page.read_text().splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("Above", "Below", len(rows) + 6)
    assert (tmp_path / "pictures/speed.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("suite", "work", "spoil"),
    [
        (ops, "sampling", lambda rows: np.arange(len(rows), dtype=rows.dtype)),
        (ops, "kNN", lambda found: (found[0][::-1], found[1])),
        (networks, "PTv1 Seg50", lambda logits: logits.flip(0)),
    ],
)
def test_a_wrong_answer_stops_the_race(suite, work, spoil):
    race = next(race for race in suite.races([1000]) if race.work == work)
    name, peer = next(iter(race.peers.items()))
    answers = {OURS: race.ours(), name: race.checked.get(name, peer)()}
    race.check(dict(answers))
    spoilt = name if suite is ops else OURS
    with pytest.raises(AssertionError):
        race.check({**answers, spoilt: spoil(answers[spoilt])})


def test_each_target_has_its_own_verdict():
    seconds, peaks = {OURS: 1, "plain": 6, "compiled": 1.5}, {OURS: 3, "plain": 10, "compiled": 2}
    targets = {"plain": 5, "compiled": 2}, {"plain": 0.25}
    assert Result("", "", None, seconds, "compiled", peaks, *targets).verdicts == {
        "5x plain": "met",
        "2x compiled": "missed",
        "25% of plain's memory": "missed",
    }
    for operations, verdict in ((69, "missed"), (70, "at the limit")):
        result = Result("", "", 2, seconds, "compiled", peaks, {}, {}, Arithmetic(operations, 100))
        assert result.verdicts == {"2x": verdict}


def test_operations_are_counted_as_by_hand():
    faces, width = 20, 16
    network = TriTransSettings(depth=1, width=width).build("classification", 3).eval()
    cells = torch.randint(faces, (faces, 3))
    inputs = torch.rand(faces, 3), torch.rand(faces, 6), torch.tensor([0, faces]), cells
    per_face = 4 * (6 + 3) * width + (4 + 2 * width) * width + faces * (4 + width)
    assert count_operations(network, inputs) == 2 * (faces * per_face + width * (width + 3))


def test_plain_keeps_a_batchs_clouds_apart():
    network, points = network_of("ptv1"), torch.rand(700, 3)
    features = torch.rand(700, network.encoder.stem.linear.in_features)
    inputs = points, features, torch.tensor([0, 300, 700])
    with torch.no_grad():
        torch.testing.assert_close(Plain(network)(*inputs, exact_picks=True), network(*inputs))


@pytest.mark.long
def test_the_compiled_peer_agrees():
    race = next(race for race in networks.races([1000]) if race.work == "TriTransNet")
    assert run(race, 0).shown_peers == ["plain", "compiled"]
