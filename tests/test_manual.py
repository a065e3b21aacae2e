"""The README's commands, the manual's Python examples and its links."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pointserve.geometry import read

from .conftest import ROOT
from .server.harness import Server, program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Stands in for a clone, so that the examples' outputs land elsewhere."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / ".venv").symlink_to(Path(sys.executable).parents[1])
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shell(line):
    environment = {**os.environ, "no_proxy": "127.0.0.1"}
    return subprocess.check_output(line, shell=True, text=True, env=environment)


def test_readme_commands_and_the_triton_example(checkout, capsys):
    program("curl")
    lines = "".join(blocks(PAGES[0], "sh")).splitlines()
    classify, segment = (line for line in lines if line.startswith("curl"))
    (predict,) = (line for line in lines if "pointserve predict" in line)
    with Server() as server:
        reply = json.loads(shell(classify.replace("http://127.0.0.1:8000", server.url)))
        shell(segment.replace("http://127.0.0.1:8000", server.url))
        (example,) = blocks(ROOT / "docs/open-inference.md", "python")
        exec(example.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}"), {})
    assert capsys.readouterr().out == "chair\n"
    assert reply["label"] == "chair"
    served = (checkout / "labelled.ply").rename("served.ply")
    shell(predict)
    assert read("labelled.ply").fields["label"].tolist() == read(served).fields["label"].tolist()


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples(page, checkout, capsys):
    exec("".join(blocks(ROOT / page, "python")), {})
    assert capsys.readouterr().out.startswith("chair")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{target}#{anchor}"
