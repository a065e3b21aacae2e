"""One cluster of two nodes, put through everything in turn. `test_cluster.py` runs this."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

import numpy as np

from pointserve.models import load
from tests.geometry.villages import village
from tests.models.small import MODELS, save_model
from tests.server.cluster.nodes import PORT, Cluster, check_isolated
from tests.server.harness import CUBE, Server, assert_problem, cloud_ply, tiny_model, wait_for

ADDRESS = f"127.0.0.1:{PORT}"
CLOUD = cloud_ply(500)


def main():
    check_isolated()
    (models := Path.home() / "models").mkdir()
    cluster = Cluster(hidden=models)
    run_checks(models, cluster.add_node(), cluster.add_node())


def run_checks(models, head, worker):
    survey = Path.home() / "survey.npy"
    # Slow enough that the replicas, and not the server, are what a job waits for.
    task, network, tiles = MODELS["ptv3-tiles"]
    slow = {"depths": [6, 2], "patch_sizes": [1024, 1024], "channels": [64, 64], "heads": [4, 4]}
    MODELS["tiles"] = task, network | slow, tiles
    save_model("tiles", models)
    tiny_model(models / "parts", "segmentation")
    np.save(survey, village(side=315, density=1.5)[0])  # 25 tiles

    server = Server("parts", "--models-dir", models, "--ray", ADDRESS, "--threads", 1)
    try:
        with server:
            for check, *arguments in (
                (answers_as_a_local_model, server, models),
                (adds_a_replica_under_load, server, head, worker),
                (reloads_models, server, models),
                (spreads_a_job_and_outlives_a_node, server, models, survey, head, worker),
                (leaves_no_replica_when_killed, server, head),
            ):
                check(*arguments)
                print("passed:", check.__name__)
        stops_cleanly(models, head)
    except BaseException:
        print(*[line for line in server.lines if '"status":200' not in line][-40:], sep="\n")
        raise


def segment(server, content=CLOUD, model="parts"):
    return server.client.post("/v1/segment", params={"model": model}, content=content)


def assert_same(reply, expected):
    assert reply.is_success, reply.text
    np.testing.assert_array_equal(reply.json()["labels"], expected.labels)
    np.testing.assert_allclose(reply.json()["confidence"], expected.confidence, atol=1e-5)


def running(server):
    return [entry["replicas"] for entry in server.log if "replicas" in entry][-1:]


def answers_as_a_local_model(server, models):
    local = load(models / "parts")
    for content in (CLOUD, CUBE):
        assert_same(segment(server, content), local.predict(content))
    assert_problem(segment(server, CLOUD[:-5]), 422, "truncated")
    assert server.metric("pointserve_model_info", model="parts", device="ray") == 1
    assert all(line.startswith("{") for line in server.lines), server.lines


def adds_a_replica_under_load(server, head, worker):
    assert not any(entry.get("replicas", 0) > 1 for entry in server.log)
    enough, large = Event(), cloud_ply(20_000)

    def keep_asking():
        while not enough.is_set():
            assert segment(server, large).is_success

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(6)]
        try:
            server.wait_for(lambda: head.replicas() and worker.replicas(), "a replica a node")
        finally:
            enough.set()
    for client in clients:
        client.result()
    server.wait_for(lambda: running(server) == [2], "the second replica")


def reloads_models(server, models):
    def logged(words):
        return any(words in line for line in server.lines)

    old = load(models / "parts").predict(CLOUD)
    new = load(tiny_model(Path.home() / "next", "segmentation", seed=1)).predict(CLOUD)
    assert not np.allclose(old.confidence, new.confidence, atol=1e-3)

    (models / "parts/weights.safetensors").write_bytes(b"broken")
    server.wait_for(lambda: logged("parts/weights.safetensors is damaged"), "the refusal")
    assert_same(segment(server), old)

    shutil.copytree(Path.home() / "next", models / "parts", dirs_exist_ok=True)
    while not logged("Replaced parts"):
        assert segment(server).is_success
        time.sleep(0.5)
    for _ in range(8):
        assert_same(segment(server), new)


def spreads_a_job_and_outlives_a_node(server, models, survey, head, worker):
    expected = load(models / "tiles").predict(survey)
    assert len(expected.counts) > 1
    assert running(server) == [2]
    staying, doomed = (at_work(*node.replicas()) for node in (head, worker))
    accepted = server.client.post("/v1/jobs?model=tiles", content=survey.read_bytes())
    url = f"/v1/jobs/{accepted.json()['id']}"

    def is_over():
        return server.client.get(url).json()["state"] not in ("queued", "running")

    for replica in (staying, doomed):
        wait_for(lambda: is_over() or replica(), "a tile")  # noqa: B023 - called at once
    worker.kill()
    assert not is_over()

    wait_for(is_over, "the job's end")
    assert_same(server.client.get(f"{url}/result"), expected)
    assert any("replica was lost with a batch" in line for line in server.lines)
    server.wait_for(lambda: any("marked dead" in line for line in server.lines), "Ray's notice")
    assert all(line.startswith("{") for line in server.lines), server.lines


def at_work(pid):
    """A test of whether a thread of the process is in the midst of 0.3 s or more of new work."""

    def threads():
        for path in Path(f"/proc/{pid}/task").glob("*/stat"):
            with suppress(OSError):
                state, *rest = path.read_text().rpartition(")")[2].split()
                yield path, state, int(rest[10]) / os.sysconf("SC_CLK_TCK")

    before = {path: seconds for path, _, seconds in threads()}
    return lambda: any(
        state == "R" and seconds - before.get(path, 0) > 0.3 for path, state, seconds in threads()
    )


def leaves_no_replica_when_killed(server, head):
    assert head.replicas()
    server.process.kill()
    wait_for(lambda: not head.replicas(), "the replicas to go")


def stops_cleanly(models, head):
    with Server(models / "parts", "--ray", ADDRESS, "--threads", 1) as server:
        assert segment(server).is_success
        server.terminate()
        assert server.exit_status() == 0, server.lines
        assert all(line.startswith("{") for line in server.lines), server.lines
    wait_for(lambda: not head.replicas(), "the replicas to go")


if __name__ == "__main__":
    main()
