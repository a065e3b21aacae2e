"""`serve --ray`. Only the long test imports Ray."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec

import pytest

from pointserve.geometry import InputError
from pointserve.server.cluster.sizing import Sizing
from pointserve.server.settings import Settings
from tests.server.cluster.nodes import run_isolated
from tests.server.harness import environment

HEAD, SMALL, LARGE, GPUS = {}, {"CPU": 2.0}, {"CPU": 18.0}, {"CPU": 12.0, "GPU": 4.0}


@pytest.mark.parametrize(
    ("options", "nodes", "cpus", "gpus", "most"),
    [
        ({}, [HEAD, LARGE, LARGE], 4, 0, 8),
        ({}, [SMALL, LARGE], 2, 0, 10),
        ({"ray_cpus": 8}, [SMALL, LARGE], 8, 0, 2),
        ({}, [SMALL, GPUS], 3, 1, 4),
        ({"device": "cpu"}, [GPUS], 4, 0, 3),
        ({"device": "cuda", "ray_max_replicas": 5}, [LARGE], 4, 1, 5),
        ({"ray_min_replicas": 2}, [HEAD], 4, 0, 2),
    ],
)
def test_replicas_are_sized_to_the_nodes(options, nodes, cpus, gpus, most):
    sizing = Sizing.of(Settings(**options), nodes)
    assert (sizing.cpus, sizing.gpus, sizing.most) == (cpus, gpus, most)


@pytest.mark.parametrize(
    "options", [{"device": "cuda:1"}, {"ray_min_replicas": 3, "ray_max_replicas": 2}]
)
def test_impossible_settings_are_refused(options):
    with pytest.raises(InputError):
        Sizing.of(Settings(**options), [GPUS])


def test_ray_is_needed_only_with_the_option():
    source = (
        "import sys; sys.modules['ray'] = None; import pointserve.server.lifecycle\n"
        "from pointserve.cli.main import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", source, "serve", "--port", "0", "--ray", "auto"]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "needs the ray extra" in line


@pytest.mark.long
@pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")
def test_two_nodes():
    # Not `tmp_path`: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="r") as home:
        assert run_isolated("tests.server.cluster.scenario", home) == 0
