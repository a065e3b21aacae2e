"""The models folder, one look at a time. `test_production.py` changes it under a real server."""

import asyncio
import gc
import json
import shutil
import weakref

import pytest
import safetensors.torch
import torch

from pointserve.models import Model, bundled_names
from pointserve.server import reloading
from pointserve.server.service import Service
from pointserve.server.settings import Settings
from tests.server.harness import Server


class Followed:
    """A registry that follows a folder with the one model `parts`."""

    def __init__(self, folder, models):
        self.folder = folder
        service = Service(Settings(models, folder, device="cpu"))
        self.registry = registry = service.registry
        registry.put("parts", registry.load(folder / "parts"), registry.stamps["parts"])
        self._reloader = reloading.Reloader(registry, service.scheduler, folder)

    def look(self, times=2):
        for _ in range(times):
            asyncio.run(self._reloader.look())

    def weights(self, name="parts"):
        return self.registry.models[name].pipeline.manifest.weights_sha256


@pytest.fixture
def follow(model_folders, tmp_path, monkeypatch):
    monkeypatch.setattr(Model, "warm_up", lambda self: None)
    shutil.copytree(model_folders["parts"], tmp_path / "parts")
    threads = torch.get_num_threads()
    yield lambda *models: Followed(tmp_path, models)
    torch.set_num_threads(threads)


def weights_of(folder):
    return json.loads((folder / "model.json").read_text())["weights_sha256"]


def test_a_slow_copy_is_served_only_when_it_is_whole(follow, model_folders, caplog):
    followed, newer = follow("parts"), model_folders["other-parts"]
    folder, old = followed.folder / "parts", followed.weights()
    weights = (newer / "weights.safetensors").read_bytes()
    replaced = weakref.ref(followed.registry.models["parts"].pipeline.engine)

    shutil.rmtree(folder)
    followed.look()
    folder.mkdir()
    (folder / "weights.safetensors").write_bytes(weights[:1000])
    followed.look(10)
    assert followed.registry.summary("parts")["update_error"] == "parts has no model.json"
    shutil.copy(newer / "model.json", folder)
    followed.look(10)
    assert "weights.safetensors is damaged" in followed.registry.summary("parts")["update_error"]
    assert followed.weights() == old
    assert caplog.text.count("the old one goes on serving") == 2

    (folder / "weights.safetensors").write_bytes(weights)
    gc.disable()  # What was loaded at the start is frozen, so no collection would free it.
    try:
        followed.look()
        assert replaced() is None
    finally:
        gc.enable()
    assert followed.weights() == weights_of(newer)
    assert "update_error" not in followed.registry.summary("parts")


def test_weights_that_load_but_give_no_numbers_are_not_served(follow, model_folders):
    followed = follow("parts")
    folder = shutil.copytree(model_folders["kinds"], followed.folder / "diverged")
    tensors = safetensors.torch.load_file(folder / "weights.safetensors")
    broken = {k: v * torch.nan if v.is_floating_point() else v for k, v in tensors.items()}
    safetensors.torch.save_file(broken, folder / "weights.safetensors")
    manifest = json.loads((folder / "model.json").read_text()) | {"weights_sha256": None}
    (folder / "model.json").write_text(json.dumps(manifest))
    followed.look()
    listing = followed.registry.listing()
    assert [model["name"] for model in listing["models"]] == ["parts"]
    assert "not finite" in listing["failed"]["diverged"]
    shutil.rmtree(folder)
    followed.look(4)
    assert "failed" not in followed.registry.listing()


def test_a_link_is_followed_and_an_absent_volume_removes_nothing(follow, model_folders):
    followed = follow(str(model_folders["kinds"]))
    shutil.rmtree(followed.folder / "parts")
    for name in ("parts", "kinds"):
        (followed.folder / name).symlink_to(model_folders["other-parts"])
    followed.look()
    assert followed.weights() == weights_of(model_folders["other-parts"])
    assert "command line" in followed.registry.failures["kinds"]
    shutil.rmtree(followed.folder)
    followed.look(10)
    assert "parts" in followed.registry.models
    followed.folder.mkdir()
    followed.look(4)
    assert list(followed.registry.manifests) == ["kinds"]


def test_a_bundled_model_comes_back_when_its_stand_in_is_removed(follow, model_folders):
    followed, name = follow(), "ptv1-parts"
    assert name in bundled_names()
    bundled = followed.registry.manifests[name].weights_sha256
    (followed.folder / name).symlink_to(model_folders["parts"])
    followed.look()
    assert followed.weights(name) == followed.weights()
    (followed.folder / name).unlink()
    followed.look(4)
    assert followed.weights(name) == bundled


def test_a_model_takes_its_memory_from_the_files_for_as_long_as_it_is_served(
    model_folders, tmp_path
):
    options = "--models-dir", tmp_path, "--models-poll", 0.05, "--max-memory", "4GiB"
    gauge = "pointserve_reserved_memory_limit_bytes"
    size = sum(file.stat().st_size for file in model_folders["parts"].iterdir())
    with Server(model_folders["kinds"], *options) as server:
        at_start = server.metric(gauge)
        (tmp_path / "parts").symlink_to(model_folders["parts"])
        server.wait_for(lambda: server.metric(gauge) != at_start, "the model to be added")
        assert at_start - server.metric(gauge) == pytest.approx(0.75 * 2 * size, abs=1)
        (tmp_path / "parts").unlink()
        server.wait_for_metric(gauge, at_start)
