"""Really builds the CPU image, starts it and labels a file through it: `make test-image`.

The base is `IMAGE_BASE` if that is set, or else a stand-in made with debootstrap and micromamba.
"""

import os
import shutil
import subprocess

import pytest

from pointserve.geometry import read
from pointserve.models import load
from pointserve.models.catalog import models_in
from tests.conftest import ROOT
from tests.docker.buildah import Buildah
from tests.server.harness import CUBE, Server, cloud_ply, free_port, read_reply, tiny_model

pytestmark = pytest.mark.long

STRANGER = "54321:54321"  # a user with no account in the image


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("debootstrap and buildah's chroot need root")
    folder = tmp_path_factory.mktemp("buildah")
    yield Buildah(folder)
    shutil.rmtree(folder)  # gigabytes


@pytest.fixture(scope="module")
def image(buildah):
    return buildah.build("cpu", os.environ.get("IMAGE_BASE") or buildah.stand_in_base())


@pytest.fixture(scope="module")
def container(buildah, image):
    container = buildah("from", image)
    # buildah would mount its own folders for the image's volumes over those that a test gives.
    buildah("config", "--volume", "/cache-", "--volume", "/models-", container)
    return container


def run_command(buildah, container, *options):
    return [*buildah.command, "run", "--isolation", "chroot", *options, container, "--"]


def test_the_image_is_not_root_and_has_its_volumes(buildah, image, container):
    config = buildah.config(image)
    assert config["Volumes"].keys() == {"/models", "/cache", "/data"}
    assert "POINTSERVE_HOST=0.0.0.0" in config["Env"]
    libraries = ["libEGL.so.1", "libGL.so.1", "libgomp.so.1", "libusb-1.0.so.0"]
    check = f"import ctypes, os; [ctypes.CDLL(name) for name in {libraries}]; print(os.getuid())"
    command = [*run_command(buildah, container), "python", "-c", check]
    assert subprocess.check_output(command, text=True).strip() == "10001"


def test_the_image_labels_a_file_for_any_user_on_a_read_only_root(
    buildah, image, container, tmp_path
):
    models, cache, empty = (tmp_path / name for name in ("models", "cache", "empty"))
    parts = tiny_model(models / "parts", "segmentation")
    empty.mkdir()
    cache.mkdir()
    cache.chmod(0o1777)
    subprocess.run(["chmod", "-R", "a+rX", models], check=True)
    # buildah has no --read-only, but these two are all else that a stranger could write to.
    volumes = [
        f"{empty}:/tmp:ro",
        f"{empty}:/var/tmp:ro",
        f"{models}:/models:ro",
        f"{cache}:/cache",
    ]
    # The chroot shares this host's network.
    variables = ["POINTSERVE_HOST=127.0.0.1", f"POINTSERVE_PORT={free_port()}"]
    options = [f"--volume={v}" for v in volumes] + [f"--env={v}" for v in variables]
    run = run_command(buildah, container, "--user", STRANGER, *options)
    config = buildah.config(image)
    check_health = [*run, *config["Healthcheck"]["Test"][1:]]
    assert subprocess.run(check_health).returncode != 0

    with Server(command=[*run, *config["Entrypoint"], *config["Cmd"]]) as server:
        try:
            assert subprocess.run(check_health).returncode == 0
            assert list(cache.rglob("*.nbc")), "the compiled kernels were not kept"
            served = server.client.get("/v1/models").json()["models"]
            bundled = models_in(ROOT / "models/bundled")
            assert [model["name"] for model in served] == [*bundled, "parts"]
            for model in served:
                route = "classify" if model["task"] == "classification" else "segment"
                reply = server.client.post(f"/v1/{route}?model={model['name']}", content=CUBE)
                assert reply.status_code in (200, 422), reply.text  # A scene model may refuse it.

            cloud = cloud_ply(3000)
            target = "/v1/segment?model=parts&output=ply"
            upload = server.begin_post(target, Content_Length=len(cloud))
            server.wait_for_metric("pointserve_requests_in_flight", 1)
        finally:
            server.terminate()
        with upload:
            upload.sendall(cloud)
            labelled = read(read_reply(upload).content)
        assert labelled.fields["label"].tolist() == load(parts).predict(cloud).labels.tolist()
        assert server.exit_status() == 0
