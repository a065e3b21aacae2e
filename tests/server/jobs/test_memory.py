"""Jobs within the server's memory."""

import gzip

import pytest

from benchmarks.jobs import measure
from pointserve.server import memory
from pointserve.server.admission import Admission
from pointserve.server.jobs.attempt import job_limits
from pointserve.server.settings import Settings
from tests.server.faults import HOLD, prelude
from tests.server.harness import CUBE, Server, assert_problem, cloud_ply, tiny_model
from tests.server.jobs.clients import once, submit


def packed(count):
    """A file whose need of memory shows only while it is read."""
    head, end, rows = cloud_ply(1000).partition(b"end_header\n")
    return gzip.compress(head.replace(b"1000", b"%d" % count) + end + rows * (count // 1000), 1)


@pytest.mark.long
def test_jobs_and_direct_requests_make_room_for_each_other(model_folders, tmp_path):
    hold, large = tmp_path / "hold", packed(200_000)
    models = model_folders["parts"], model_folders["kinds"]
    # Under so low a limit the server has its least room: 43 MiB for large files, or one of these.
    options = "--max-memory", "1MiB", "--client-timeout", 900
    with Server(*models, *options, prelude=prelude(tmp_path)) as server:
        with server.begin_post("/v1/segment", Content_Length=12 * 200_000):
            server.wait_for_metric("pointserve_buffered_points", 200_000)
            id = submit(server, large, task="inspect")
            server.wait_for(lambda: any("waits for memory" in x for x in server.lines), "the wait")
            once(server, id, state="running", stage="wait", points=None)
        assert once(server, id, state="done")["points"] == 200_000

        hold.touch()
        id = submit(server, large, model="parts", top_k=HOLD)
        once(server, id, stage="prepare")
        assert_problem(
            server.client.post("/v1/segment", content=large), 429, "overloaded", "memory"
        )
        assert server.client.post("/v1/classify", content=CUBE).is_success
        server.client.delete(f"/v1/jobs/{id}")
        assert server.metric("pointserve_reserved_memory_bytes") > 1 << 20, "a thread still has it"
        hold.unlink()

        error = once(server, submit(server, packed(900_000), model="parts"), state="failed")[
            "error"
        ]
        assert (error["code"], "memory" in error["detail"]) == ("too_large", True)
        server.wait_for_metric("pointserve_reserved_memory_bytes", 0)


@pytest.mark.long
def test_a_pass_over_a_whole_scan_takes_its_room_beside_other_files(tmp_path):
    scene = {"frame": "scene", "voxel_size": 0.02, "min_points": 64}
    model = tiny_model(tmp_path / "rooms", "segmentation", preprocessing=scene)
    # The least room: 16 MiB for the networks, and 43 MiB for large files.
    with Server(model, "--max-memory", "1MiB", "--client-timeout", 900, "--threads", 1) as server:
        scan = cloud_ply(10_000)
        reply = server.client.post("/v1/segment", content=cloud_ply(20_000))
        assert_problem(reply, 413, "too_large", "in parts")
        with server.begin_post("/v1/segment", Content_Length=12 * 150_000):
            server.wait_for_metric("pointserve_buffered_points", 150_000)
            assert_problem(server.client.post("/v1/segment", content=scan), 429, "overloaded")
            id = submit(server, scan)
            server.wait_for(lambda: any("waits for memory" in x for x in server.lines), "the wait")
        assert once(server, id, state="done")["points"] == 10_000
        assert server.client.post("/v1/segment", content=scan).is_success
        server.wait_for_metric("pointserve_reserved_memory_bytes", 0)


def test_a_6_gib_server_admits_a_survey_of_twenty_million_points(monkeypatch):
    monkeypatch.setattr(memory, "_resident", lambda: 500 << 20)
    admission = Admission(Settings())
    admission.max_memory = memory.divide_memory(memory.free_memory(6 << 30)).files
    place = admission.admit(job_limits(Settings()), background=True)
    place.limits.check(size=38 * 20_000_000, points=20_000_000)  # LAS point format 8
    assert 3 << 30 < admission.memory < 6 << 30


@pytest.mark.long
def test_twenty_million_points_are_admitted_and_labelled_in_6_gib():
    assert measure("ptv3-aerial", 20_000_000, "--max-memory", "6GiB").peak_bytes < 6 << 30
