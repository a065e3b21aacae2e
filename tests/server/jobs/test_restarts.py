"""Jobs across stops, kills and changes of model, and servers whose data folder is unusable."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import httpx
import pytest

from pointserve.models import load
from pointserve.server.jobs.desk import Desk
from pointserve.server.jobs.table import StoreError
from pointserve.server.settings import Settings
from tests.server.harness import CUBE, Server, assert_problem, cloud_ply, tiny_model, wait_for
from tests.server.jobs import faults
from tests.server.jobs.clients import CLOUD, files_in, once, result, status, submit


def test_a_second_default_server_takes_over_the_jobs_once_the_first_has_stopped(tmp_path, tiled):
    """It lacks one of the first's models, and has other versions of two."""
    old = [tiny_model(tmp_path / "old" / name, "segmentation") for name in ("gone", "new", "odd")]
    new = tiny_model(tmp_path / "new", "segmentation", seed=1)
    odd = tiny_model(tmp_path / "odd", "classification")
    options, home = ("--threads", 1, "--job-deaths", 1), {"XDG_DATA_HOME": tmp_path}
    first = Server(tiled, *old, *options, env=home, prelude=faults.prelude(tmp_path))
    with first, Server(tiled, new, odd, *options, env=home) as second:
        assert second.client.post("/v1/classify", content=CUBE).is_success
        refusal = second.client.post("/v1/jobs?model=new", content=CLOUD)
        assert_problem(refusal, 503, "jobs_unavailable", "--data-dir")
        assert any("another server is using" in line for line in second.lines)

        done = submit(first, model="gone")
        before = result(first, done).content
        faults.set_pace(tmp_path, 1)
        running = submit(first, model="tiled", units="m")
        removed, replaced, retasked = (submit(first, model=folder.name) for folder in old)
        once(first, running, stage="infer")
        first.terminate()
        assert first.exit_status() == 0

        second.wait_for(lambda: second.client.get(f"/v1/jobs/{done}").is_success, "the takeover")
        assert result(second, done).content == before
        expected = load(tiled).predict(CLOUD, units="m").labels.tolist()
        assert result(second, running).json()["labels"] == expected
        assert once(second, removed, state="failed")["error"]["code"] == "unknown_model"
        assert once(second, retasked, state="failed")["error"]["code"] == "wrong_task"
        reply = result(second, replaced).json()
        direct = second.client.post("/v1/segment?model=new", content=CLOUD).json()
        assert reply["confidence"] == direct["confidence"]
        assert "replaced" in reply["notes"][-1] in status(second, replaced)["notes"]


def desk(**settings):
    return Desk(SimpleNamespace(settings=Settings(**settings)))


def test_a_named_folder_must_be_usable_and_the_default_need_not_be(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "file"))
    assert desk().store is None
    with pytest.raises(StoreError, match="cannot keep jobs in"):
        desk(data_dir=tmp_path / "file")
    with closing(desk(data_dir=tmp_path).store), pytest.raises(StoreError, match="another server"):
        desk(data_dir=tmp_path)


@pytest.mark.long
def test_a_locked_folder_ends_the_start_with_one_line(model_folders, tmp_path):
    with closing(desk(data_dir=tmp_path).store):
        server = Server(model_folders["parts"], "--data-dir", tmp_path)
        assert server.exit_status() == 1
    (line,) = server.lines
    assert f"another server is using {tmp_path}" in line


@pytest.mark.long
def test_results_expire_with_no_request_to_prompt_it(model_folders, tmp_path):
    with Server(model_folders["parts"], "--data-dir", tmp_path, "--job-retention", 2) as server:
        id = submit(server)
        server.wait_for(lambda: any("ended: done" in line for line in server.lines), "the job")
        server.wait_for(lambda: not files_in(tmp_path), "the expiry")
        assert_problem(server.client.get(f"/v1/jobs/{id}/result"), 404, "unknown_job", "expired")


@pytest.mark.long
def test_a_really_full_disk_gives_507_and_recovers(model_folders, small_disk):
    with Server(model_folders["parts"], "--data-dir", small_disk) as server:
        kept = submit(server)
        before = result(server, kept).content
        for content in (bytes(5 << 20), iter([bytes(1 << 20)] * 5)):
            reply = server.client.post("/v1/jobs", content=content)
            assert_problem(reply, 507, "disk_full", "disk is full")
        grows = submit(server, cloud_ply(100_000), output="las")
        assert once(server, grows, state="failed")["error"]["code"] == "disk_full"
        assert files_in(small_disk) == [f"{kept}.result"]
        assert result(server, kept).content == result(server, submit(server)).content == before


@pytest.mark.long
def test_a_job_that_keeps_killing_the_server_fails_and_no_other_does(model_folders, tmp_path):
    def start():
        options = "--data-dir", tmp_path, "--job-deaths", 2, "--job-workers", 2
        return closing(Server(model_folders["parts"], *options, prelude=faults.prelude(tmp_path)))

    (tmp_path / "hold").touch()  # Jobs are accepted during the warm-up, and wait for its end.
    with start() as server:
        server.wait_until_listening()
        mate, killer, later = (submit(server, top_k=k) for k in (1, faults.KILL, 1))
        (tmp_path / "hold").unlink()
        assert server.exit_status() == -signal.SIGKILL
    for _ in range(3):  # The first death may have been in company, and not have counted.
        with start() as server, suppress(httpx.TransportError):
            server.wait_until_listening()
            error = wait_for(lambda s=server: status(s, killer)["error"], "a death or a failure")
            assert error["code"] == "crashed"
            assert result(server, mate).content == result(server, later).content
            return
        assert server.exit_status() == -signal.SIGKILL
    pytest.fail("the job is still being tried")


@pytest.mark.long
def test_twenty_kills_at_random_moments_lose_no_job_and_corrupt_no_result(tiled, tmp_path):
    rng, accepted, seen = random.Random(0), {}, {}
    files = [cloud_ply(rng.randrange(600, 6000), seed) for seed in range(8)]
    query = {"model": "tiled", "units": "m", "output": "ply"}

    def start():
        return Server(tiled, "--data-dir", tmp_path, "--threads", 1)

    def slowly(data):
        for at in range(0, len(data), 8192):
            time.sleep(0.01)
            yield data[at : at + 8192]

    def keep_submitting(server, seed):
        own = random.Random(seed)
        with suppress(httpx.TransportError):
            while True:
                index = own.randrange(len(files))
                accepted[submit(server, slowly(files[index]), **query)] = index
                for id in own.choices([*accepted], k=2):
                    reply = server.client.get(f"/v1/jobs/{id}/result")
                    seen.setdefault(id, set()).add(reply.status_code == 409 or reply.content)
                time.sleep(own.uniform(0, 0.3))

    interrupted = 0
    for round in range(20):
        with closing(start()) as server, ThreadPoolExecutor(1) as pool:
            server.wait_until_listening()
            if round % 5:  # The others fall in the warm-up.
                server.wait_until_ready()
            enough = len(accepted) + 2  # so that a slow machine has work to interrupt too
            client = pool.submit(keep_submitting, server, round)
            server.wait_for(lambda c=client, n=enough: len(accepted) >= n or c.done(), "two jobs")
            if round % 5 == 1:
                server.wait_for(lambda s=server: any("ended" in x for x in s.lines), "a result")
            time.sleep(rng.uniform(0, 2))
            server.process.kill()
            client.result()
        interrupted += any("when the server died" in line for line in server.lines)

    with start() as server:
        expected = [
            server.client.post("/v1/segment", params=query, content=file).raise_for_status().content
            for file in files
        ]
        for id, index in accepted.items():
            assert {result(server, id).content, *seen.get(id, ())} - {True} == {expected[index]}
        for state in ("queued", "running"):
            server.wait_for_metric("pointserve_jobs", 0, state=state)
        # A job may be on the disk though its 202 never arrived.
        done = server.metric("pointserve_jobs", state="done")
        assert len(accepted) <= done == server.metric("pointserve_jobs") == len(files_in(tmp_path))
    print(f"{len(accepted)} jobs accepted; {interrupted} kills fell in a running job")
    assert interrupted >= 3, "the kills missed the work"
