"""Runs the examples of the README and the manual, and checks their commands, links and paths."""

import json
import os
import re
import runpy
import shlex
import subprocess

import pytest

from pointserve.cli.main import build_parser, main
from pointserve.geometry import read

from .conftest import ROOT
from .server.harness import Server, program

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# The others' examples need the reader's own data or services. Those of engines.md and security.md
# are run beside the tests of their subjects.
RUNNABLE = ["README.md", "CONTRIBUTING.md"] + [
    f"docs/{name}.md"
    for name in ("cli", "formats", "jobs", "open-inference", "outputs", "python", "rest", "viewer")
]
COMMAND = re.compile(r"(?:\.venv/bin/)?pointserve (.*)")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell_lines(page):
    return "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Stands in for a clone, so that the examples' outputs land elsewhere."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def shell(script, given=""):
    # So that curl fails on an error's status.
    script = 'curl() { command curl --fail --silent --show-error "$@"; }\n' + script
    environment = {**os.environ, "no_proxy": "127.0.0.1"}
    command = ["bash", "-eo", "pipefail", "-c", script]
    done = subprocess.run(command, input=given, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", RUNNABLE)
def test_examples_run(name, server, checkout, capfd):
    program("curl"), program("jq")
    page, lines = ROOT / name, shell_lines(ROOT / name)

    def on_our_port(text):
        return re.sub(r"(localhost|127\.0\.0\.1):8000", f"127.0.0.1:{server.port}", text)

    replies = shell(on_our_port("\n".join(line for line in lines if "curl" in line)))
    for found in filter(None, map(COMMAND.match, lines)):
        words, _, piped = found[1].partition(" | ")
        if words != "serve":  # In this process, since a new one would import PyTorch again.
            assert main(shlex.split(words, comments=True)) == 0
            assert shell(piped or "cat", capfd.readouterr().out)
    example = checkout / "example.py"  # Numba caches only what is in a file.
    example.write_text(on_our_port("".join(blocks(page, "python"))))
    runpy.run_path(str(example))

    if name == "README.md":
        reply, shown = json.loads(replies), json.loads(blocks(page, "json")[0])
        assert list(reply) == list(shown) and reply["label"] == shown["label"]
        assert reply["confidence"] == pytest.approx(shown["confidence"], abs=1e-3)
        files = "served.ply", "labelled.ply", "from-python.ply"
        assert len({read(file).fields["label"].tobytes() for file in files}) == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_are_well_formed(page):
    for found in filter(None, map(COMMAND.match, shell_lines(page))):
        build_parser().parse_args(shlex.split(found[1].partition(" | ")[0], comments=True))


def test_every_option_is_in_the_manual(capsys):
    manual = "".join(page.read_text() for page in PAGES)
    for command in re.findall(r"^\| `pointserve (\w+)", (ROOT / "docs/cli.md").read_text(), re.M):
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
    options = set(re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    assert len(options) > 50 and options <= set(re.findall(r"--[\w-]+", manual))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{target}#{anchor}"
    for path, top in re.findall(r"`((\w+)/\w[\w./-]*)`", page.read_text()):
        assert (ROOT / path).exists() or not (ROOT / top).is_dir(), path
