"""More clients than there is room for, some of them ill-mannered."""

import gzip
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.flood import Flood
from benchmarks.overload import mixed_files
from tests.server.harness import HELD, Server, cloud_ply, read_reply


@pytest.mark.long
def test_every_request_gets_its_own_answer_or_a_refusal(model_folders):
    clouds = [cloud_ply(500 + 100 * seed, seed) for seed in range(5)]
    limits = ("--max-requests", 6, "--max-bytes", "100kB", "--threads", 2)
    with Server(model_folders["parts"], *limits) as server:
        labels = [server.client.post("/v1/segment", content=c).json()["labels"] for c in clouds]

        def send(seed):
            dice = random.Random(seed)
            number, kind = dice.randrange(5), dice.choice(["good", "cut", "huge", "gone", "rude"])
            body = {"cut": clouds[number][:-9], "huge": bytes(300_000)}.get(kind, clouds[number])
            with server.begin_post("/v1/segment", Content_Length=len(body)) as connection:
                connection.sendall(body[:1000] if kind == "gone" else body)
                if kind in ("gone", "rude"):
                    return None
                reply = read_reply(connection)
            assert reply.status_code in ({"good": 200, "cut": 422, "huge": 413}[kind], 429)
            assert not reply.is_success or reply.json()["labels"] == labels[number]
            return reply.status_code

        with ThreadPoolExecutor(24) as pool:
            statuses = Counter(pool.map(send, range(3000)))
        assert statuses.keys() == {None, 200, 413, 422, 429}
        for gauge in HELD:
            server.wait_for_metric(f"pointserve_{gauge}", 0)
        assert {entry["level"] for entry in server.log} == {"info"}
        assert len(server.log) == len(server.lines)


@pytest.mark.long
def test_large_files_at_once_stay_within_the_memory_limit(model_folders):
    limit, cloud = 900 << 20, cloud_ply(1_000_000)
    bodies, too_many = [cloud, gzip.compress(cloud, 1)] * 20, cloud_ply(4_000_000)
    options = "--max-memory", limit, "--max-buffered-points", 10**9, "--threads", 2
    with Server(model_folders["parts"], *options) as server:

        def send(body):
            return server.client.post("/v1/segment", content=body).status_code

        with ThreadPoolExecutor(40) as pool:  # All let in, they would overrun the limit.
            statuses = {status for _ in range(3) for status in pool.map(send, bodies)}
        assert statuses == {200, 429}
        assert send(too_many) == 413
        status = Path(f"/proc/{server.pid}/status").read_text()
        peak, libraries = map(int, re.findall(r"(?:VmHWM|RssFile):\s*(\d+)", status))
        assert (peak - libraries) << 10 < limit  # The kernel can take the libraries' pages back.


@pytest.mark.long
def test_two_minutes_at_ten_times_the_capacity_go_right_and_in_level_memory():
    """`python -m benchmarks.overload` times the same run."""
    with Server("ptv1-objects") as server:
        flood = Flood(server.port, server.pid, mixed_files(server, "ptv1-objects"))
        trial = flood.run(5, clients=16)
        rate = 10 * trial.sent / trial.seconds
        first = flood.run(10, rate=rate)
        statuses, wrong, sizes, seconds = Counter(), trial.wrong + first.wrong, [], 0
        while seconds < 120 or statuses.total() - statuses[429] < 20_000:
            outcome = flood.run(30, rate=rate)
            statuses, wrong = statuses + outcome.statuses, wrong + outcome.wrong
            sizes, seconds = sizes + outcome.resident_bytes, seconds + outcome.seconds
        assert not wrong
        assert statuses.keys() == {200, 413, 422, 429}
        assert max(sizes) < 1.05 * max(first.resident_bytes)
        for gauge in HELD:
            server.wait_for_metric(f"pointserve_{gauge}", 0)
        assert {entry["level"] for entry in server.log} == {"info"}
