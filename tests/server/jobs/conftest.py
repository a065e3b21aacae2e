import subprocess

import pytest
import torch

from pointserve.models.folder import save
from pointserve.models.manifest import Manifest
from pointserve.models.networks import PointTransformerSettings
from tests.server.harness import CLASSES


@pytest.fixture
def small_disk(tmp_path):
    """An empty file system of 4 MiB. Skips the test where mounting is not allowed."""
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder]
    try:
        subprocess.run(mount, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs the right to mount a tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="session")
def tiled(tmp_path_factory):
    """A tiny scene model that sees any file as many samples."""
    network = PointTransformerSettings(channels=(32, 32), depths=(0, 1), neighbours=(8, 8))
    scene = {"frame": "scene", "voxel_size": 0.01, "ball_points": 256, "min_points": 64}
    manifest = Manifest(task="segmentation", network=network, classes=CLASSES, preprocessing=scene)
    folder = tmp_path_factory.mktemp("scenes") / "tiled"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        save(folder, manifest, manifest.build_network())
    return folder
