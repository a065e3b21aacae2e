"""Files and tiles that run together, and the engine's late scripting."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from pointserve.geometry import Shape
from pointserve.models import batches, engine, load
from pointserve.models.options import Options
from pointserve.models.probes import probe
from pointserve.ops.cpu.threads import Parallel
from tests.geometry.villages import village
from tests.server.harness import CUBE, cloud_ply, tiny_model

from .small import manifest_of, network_of, save_model

LARGE = batches._SMALL_FILE.max_points + 1


@pytest.fixture(scope="module", params=["segmentation", "classification"])
def model(request, tmp_path_factory):
    return load(tiny_model(tmp_path_factory.mktemp("model"), request.param), device="cpu")


@pytest.fixture(autouse=True)
def _two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{number}.ply" for number in range(40)]
    for number, path in enumerate(paths):
        path.write_bytes(cloud_ply(300 + number, number) if number % 7 else CUBE)
    return paths


def assert_same(result, alone):
    assert type(result) is type(alone) and len(result.shape.points) == len(alone.shape.points)
    np.testing.assert_allclose(result.confidence, alone.confidence, atol=1e-5)


def test_answers_come_in_order_past_bad_and_large_files(model, files, monkeypatch):
    files[3].write_bytes(cloud_ply(300)[:-5])
    files[4].unlink()
    files[5].write_bytes(cloud_ply(LARGE))
    files[39].write_bytes(cloud_ply(2))
    alone, run = [], model.run
    with monkeypatch.context() as patch:
        patch.setattr(model, "run", lambda shape, options: alone.append(1) or run(shape, options))
        results = dict(enumerate(model.predict_each(files)))
    assert len(alone) == 2  # the large file, and the one that `prepare` refuses
    assert [results.pop(place).cause for place in (3, 39)] == ["truncated", "too_few_points"]
    assert isinstance(results.pop(4), FileNotFoundError) and len(results) == 37
    for place, result in results.items():
        assert_same(result, model.predict(files[place]))


def test_a_failed_batch_is_run_again_file_by_file(model, files, monkeypatch):
    def infer(samples, infer=model.infer):
        if len(samples) > 1:
            raise RuntimeError("out of memory")
        return infer(samples)

    monkeypatch.setattr(model, "infer", infer)
    for file, result in zip(files[:6], model.predict_each(files[:6]), strict=True):
        assert_same(result, model.predict(file))


def test_a_pipe_is_read_once(model, files):
    files[1].unlink()
    os.mkfifo(files[1])
    threading.Thread(target=files[1].write_bytes, args=[cloud_ply(LARGE)], daemon=True).start()
    assert len(list(model.predict_each(files[:4]))[1].shape.points) == LARGE


def test_it_reads_only_a_few_files_ahead(model, files, monkeypatch):
    opened, read = [], batches.read
    monkeypatch.setattr(batches, "read", lambda *a, **k: opened.append(1) or read(*a, **k))
    results = model.predict_each(files * 100)
    next(results)
    results.close()
    assert 0 < len(opened) <= 64


def test_it_reads_fewer_files_ahead_where_they_are_larger(model, tmp_path, monkeypatch):
    np.save(tmp_path / "cloud.npy", np.random.default_rng(0).random((50_000, 3)))
    opened, read = [], batches.read
    monkeypatch.setattr(batches, "read", lambda *a, **k: opened.append(1) or read(*a, **k))
    with closing(model.predict_each([tmp_path / "cloud.npy"] * 100)) as results:
        next(results)
    assert 0 < len(opened) <= 4


def test_scans_of_many_tiles_run_side_by_side_and_are_prepared_once(tmp_path, monkeypatch):
    model = load(save_model("ptv3-tiles", tmp_path), device="cpu")
    files = [tmp_path / f"{seed}.npy" for seed in range(4)]
    for seed, file in enumerate(files):
        np.save(file, village(100, 2, seed)[0])
    expected, threads, prepare = [model.predict(file) for file in files], [], model.prepare
    assert len(list(prepare(expected[0].shape, Options.parse({})).groups())) > 1
    monkeypatch.setattr(
        model, "prepare", lambda *a: threads.append(threading.current_thread()) or prepare(*a)
    )
    for result, alone in zip(model.predict_each(files), expected, strict=True):
        assert_same(result, alone)
    assert len(threads) == len(files) and threading.current_thread() not in threads


def test_stray_tiles_share_passes_and_keep_their_answers(tmp_path):
    model = load(save_model("ptv3-tiles", tmp_path), device="cpu")
    strays = np.random.default_rng(0).normal(scale=3000, size=(150, 3))
    prepared = model.prepare(Shape(np.vstack([village(60, 2)[0], strays])), Options.parse({}))
    assert prepared.count > 150 and len(list(prepared.groups())) < 8
    one_by_one = model.tally(prepared)
    for sample in prepared:
        one_by_one.add_all([sample], model.infer([sample]))
    np.testing.assert_allclose(model.full_tally(prepared).sums, one_by_one.sums, atol=1e-5)


def test_a_scans_tiles_run_side_by_side_with_the_same_answers(tmp_path, monkeypatch):
    model, points = load(save_model("ptv3-tiles", tmp_path), device="cpu"), village(160, 2)[0]
    torch.set_num_threads(1)
    alone = model.predict(points)
    torch.set_num_threads(2)
    budgets, infer = {}, model.infer

    def noting(samples):
        budgets[threading.current_thread()] = torch.get_num_threads()
        return infer(samples)

    monkeypatch.setattr(model, "infer", noting)
    assert_same(model.predict(points), alone)
    assert list(budgets.values()) == [1, 1] and not any(each.is_alive() for each in budgets)


def test_a_programs_own_threads_start_no_others(tmp_path, monkeypatch):
    model = load(save_model("ptv3-tiles", tmp_path), device="cpu")
    threads, infer = set(), model.infer
    monkeypatch.setattr(model, "infer", lambda s: threads.add(threading.get_ident()) or infer(s))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.predict, village(160, 2)[0]).result()
        assert threads == {pool.submit(threading.get_ident).result()}


def test_closing_early_stops_files_between_their_passes(tmp_path, monkeypatch):
    model, files = load(save_model("ptv3-tiles", tmp_path), device="cpu"), []
    for number, side in enumerate((30, 30, 400, 400)):
        files.append(tmp_path / f"{number}.npy")
        np.save(files[-1], village(side, 1.5)[0])
    passes, infer = [], model.infer
    monkeypatch.setattr(model, "infer", lambda samples: passes.append(1) or infer(samples))
    with closing(model.predict_each(files)) as results:
        next(results)
        before = len(passes)
    assert len(passes) <= before + 20  # Each of the large files has over 40.


def test_a_failing_tile_ends_the_scan_and_its_threads(tmp_path, monkeypatch):
    model, tried = load(save_model("ptv3-tiles", tmp_path), device="cpu"), []

    def failing(samples):
        tried.append(threading.current_thread())
        raise MemoryError

    monkeypatch.setattr(model, "infer", failing)
    with pytest.raises(MemoryError):
        model.predict(village(250, 2)[0])
    assert 0 < len(tried) <= 3 and not any(each.is_alive() for each in tried)


@pytest.mark.parametrize("name", ["ptv3", "tritrans-faces"])
def test_scripting_changes_no_bit(name, monkeypatch):
    monkeypatch.setattr(engine, "_PASSES_UNSCRIPTED", 2)
    lazy, inputs = engine.TorchScriptEngine(network_of(name), lazy=True), probe(manifest_of(name))
    first = lazy(*inputs)
    assert not isinstance(lazy._module, torch.jit.ScriptModule)
    assert torch.equal(lazy(*inputs), first)
    assert isinstance(lazy._module, torch.jit.ScriptModule)


@pytest.mark.parametrize("name", ["ptv1", "ptv3"])
def test_ctrl_c_inside_a_scripted_network_stays_ctrl_c(name, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    scripted = engine.TorchScriptEngine(network_of(name), whole=True)
    inputs = probe(manifest_of(name))
    monkeypatch.setattr(Parallel, "__call__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        scripted(*inputs)


def test_loading_draws_no_random_numbers():
    before = torch.get_rng_state()
    load("ptv1-parts", device="cpu")
    assert torch.equal(torch.get_rng_state(), before)


def test_the_callers_new_threads_keep_the_whole_budget(model, files):
    with closing(model.predict_each(files)) as results, ThreadPoolExecutor(1) as pool:
        next(results)
        assert pool.submit(torch.get_num_threads).result() == 2
