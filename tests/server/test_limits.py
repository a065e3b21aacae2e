"""Too much, too slow or too many: each gets its refusal, and leaves nothing held."""

import gzip
import select
import signal
import socket
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.server import faults
from tests.server.harness import CUBE, HELD, Server, assert_problem, cloud_ply, read_reply

SEGMENT = "/v1/segment"
MIB = 1 << 20
MAX_BYTES, MAX_POINTS, MAX_REQUESTS = 16 * MIB, 1_000_000, 4
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST = b"POST /v1/segment HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def switches(tmp_path_factory):
    return tmp_path_factory.mktemp("switches")


def start(model_folders, switches, **variables):
    limits = {
        "POINTSERVE_MODELS": model_folders["parts"],
        "POINTSERVE_MAX_BYTES": "16MiB",
        "POINTSERVE_MAX_POINTS": MAX_POINTS,
        "POINTSERVE_MAX_REQUESTS": MAX_REQUESTS,
        "POINTSERVE_MAX_BUFFERED_BYTES": 20 * MIB,
        "POINTSERVE_THREADS": 1,
    }
    return Server(env=limits | variables, prelude=faults.prelude(switches))


@pytest.fixture(scope="module")
def small(model_folders, switches):
    with start(model_folders, switches) as server:
        yield server


@pytest.fixture(scope="module")
def hasty(model_folders, switches):
    timeouts = {"POINTSERVE_CLIENT_TIMEOUT": 1.5, "POINTSERVE_REQUEST_TIMEOUT": 5}
    with start(model_folders, switches, **timeouts) as server:
        yield server


@pytest.fixture(autouse=True)
def nothing_stays_held(request):
    server = request.getfixturevalue("hasty" if "hasty" in request.fixturenames else "small")
    yield
    for gauge in HELD:
        server.wait_for_metric(f"pointserve_{gauge}", 0)
    assert server.client.post(SEGMENT, content=CUBE).status_code == 200
    assert not any(
        "Exception in ASGI" in line or "never retrieved" in line for line in server.lines
    )


@contextmanager
def holding(switches):
    (switches / "hold").touch()
    try:
        yield
    finally:
        (switches / "hold").unlink()


def send_held(server, **headers):
    connection = server.begin_post(
        f"{SEGMENT}?top_k={faults.HOLD}", Content_Length=len(CUBE), **headers
    )
    connection.sendall(CUBE)
    return connection


def has_reply(connection):
    return bool(select.select([connection], [], [], 0)[0])


def test_a_declared_size_is_refused_before_any_of_the_body(small):
    with small.begin_post(SEGMENT, Content_Length=10**12, Expect="100-continue") as connection:
        assert connection.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 413"
        assert_problem(read_reply(connection), 413, "too_large", f"{MAX_BYTES:,}")


def test_chunks_are_refused_as_they_pass_the_limit(small):
    with small.begin_post(SEGMENT, Transfer_Encoding="chunked") as connection:
        for _ in range(17):  # and never the last chunk
            connection.sendall(b"%x\r\n%s\r\n" % (MIB, bytes(MIB)))
        assert_problem(read_reply(connection), 413, "too_large")


def test_a_client_that_sends_everything_first_still_sees_the_refusal(small):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        opener.open(small.url + SEGMENT, bytes(40 * MIB))
    with refusal.value as reply:
        assert reply.status == 413


@pytest.mark.parametrize("as_form", [False, True])
def test_the_byte_limit_is_on_the_file_itself(small, as_form):
    def post(content):
        sent = {"files": {"file": content}} if as_form else {"content": content}
        return small.client.post(SEGMENT, **sent)

    largest = (CUBE + b"#").ljust(MAX_BYTES, b"x")
    assert post(largest).status_code == 200
    assert_problem(post(largest + b"x"), 413, "too_large", "bytes")
    assert_problem(post(gzip.compress(largest + b"x", 1)), 413, "too_large", "bytes")


def test_too_many_points(small):
    reply = small.client.post(SEGMENT, content=cloud_ply(MAX_POINTS + 1))
    assert_problem(reply, 413, "too_large", "points")


def test_a_full_server_refuses_at_once_and_still_answers_probes(small, switches):
    with ExitStack() as stack:
        with holding(switches):
            accepted = [stack.enter_context(send_held(small)) for _ in range(MAX_REQUESTS)]
            small.wait_for_metric("pointserve_queue_depth", MAX_REQUESTS - 2)
            with small.begin_post(SEGMENT, Content_Length=100) as connection:
                refusal = read_reply(connection)
            assert_problem(refusal, 429, "overloaded")
            refused = small.metric("pointserve_requests_total", status="429")
            with small.connect() as connection:  # It stays open, and in step.
                head = POST + b"X-Request-ID: again\r\nContent-Length: 5\r\n\r\n"
                for _ in range(3):
                    connection.sendall(head + b"GET")
                    assert read_reply(connection).json()["request_id"] == "again"
                    connection.sendall(b" /")
                connection.sendall(HEALTH)
                assert read_reply(connection).is_success
            usual = small.client.post(SEGMENT, content=[CUBE])
            assert (usual.status_code, usual.json()["detail"]) == (429, refusal.json()["detail"])
            assert small.metric("pointserve_requests_total", status="429") == refused + 4
            with small.begin_post(SEGMENT, Content_Length=10**12) as connection:
                assert_problem(reply := read_reply(connection), 413, "too_large")
            assert reply.headers["connection"] == "close"
            with small.begin_post(SEGMENT, Content_Length=2 * MIB) as connection:
                connection.sendall(bytes(2 * MIB))
                assert_problem(read_reply(connection), 429, "overloaded")
                assert connection.recv(1) == b""
            assert int(refusal.headers["retry-after"]) > 0
            assert small.client.get("/healthz").is_success
            assert small.client.get("/readyz").is_success
        assert [read_reply(connection).status_code for connection in accepted] == [200] * 4


def test_a_burst_fills_the_free_places_and_the_rest_keep_their_connections(small):
    request = POST + b"Content-Length: %d\r\n\r\n%s" % (len(CUBE), CUBE)
    with ExitStack() as stack:
        connections = [stack.enter_context(small.connect()) for _ in range(3 * MAX_REQUESTS)]
        for connection in connections:
            connection.sendall(HEALTH)
            assert read_reply(connection).is_success
        small.process.send_signal(signal.SIGSTOP)  # so that it finds them all at once
        for connection in connections:
            connection.sendall(request)
        small.process.send_signal(signal.SIGCONT)
        replies = [read_reply(connection) for connection in connections]
    assert {reply.status_code for reply in replies} == {200, 429}
    assert sum(reply.is_success for reply in replies) >= MAX_REQUESTS
    assert not any("connection" in reply.headers for reply in replies)


def test_after_a_refusal_only_a_request_that_has_begun_must_hurry(hasty, switches):
    refused = POST + b"Content-Length: 1\r\n\r\nv"
    with ExitStack() as stack, holding(switches):
        for _ in range(MAX_REQUESTS):
            stack.enter_context(send_held(hasty))
        hasty.wait_for_metric("pointserve_requests_in_flight", MAX_REQUESTS)
        idle, partial = (stack.enter_context(hasty.connect()) for _ in range(2))
        for connection in (idle, partial):
            connection.sendall(refused)
            assert read_reply(connection).status_code == 429
        partial.sendall(b"POST /v1/seg")
        with suppress(ConnectionResetError):
            assert partial.recv(1) == b""
        idle.sendall(HEALTH)
        assert read_reply(idle).is_success


def test_large_uploads_are_bounded_by_bytes_and_leave_room_for_small_ones(small):
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(small.begin_post(SEGMENT, Content_Length=10 * MIB))
        small.wait_for_metric("pointserve_buffered_bytes", 20 * MIB)
        with small.begin_post(SEGMENT, Content_Length=2 * MIB) as connection:
            assert_problem(read_reply(connection), 429, "overloaded", "bytes")
        assert_problem(small.client.post(SEGMENT, content=[bytes(2 * MIB)]), 429, "overloaded")
        assert small.client.post(SEGMENT, content=CUBE).status_code == 200


def test_a_small_request_passes_a_long_one(small, switches):
    with holding(switches), send_held(small):
        small.wait_for_metric("pointserve_workers_busy", 1)
        assert small.client.post(SEGMENT, content=CUBE).status_code == 200


def test_no_work_is_done_for_a_client_that_left_the_queue(small, switches):
    with holding(switches), send_held(small), send_held(small):
        small.wait_for_metric("pointserve_workers_busy", 2)
        with send_held(small, X_Request_ID="left"):
            small.wait_for_metric("pointserve_queue_depth", 1)
        (entry,) = small.logged("left")
    assert entry["status"] == 499
    assert "read_ms" not in entry


def test_work_stops_when_its_client_leaves_and_its_memory_counts_until_then(small, switches):
    passes = small.metric("pointserve_batch_size_count")
    with holding(switches):
        with send_held(small, X_Request_ID="gone"):
            small.wait_for_metric("pointserve_workers_busy", 1)
        small.client.get("/healthz")  # By its reply, the event loop has seen the client go.
        assert small.metric("pointserve_reserved_memory_bytes") > 0
    assert small.logged("gone")[0]["status"] == 499
    assert small.metric("pointserve_batch_size_count") == passes


def test_refused_uploads_leave_no_memory_behind(small):
    def resident_after(count):
        for _ in range(count):
            for sent in ({"content": damaged}, {"files": {"file": damaged}}, {"content": chunks}):
                assert small.client.post(SEGMENT, **sent).status_code in (413, 422)
        return small.metric("process_resident_memory_bytes")

    damaged, chunks = cloud_ply(900_000)[:-1], [bytes(MIB)] * 17
    before = resident_after(3)
    assert resident_after(15) - before < 100 * MIB  # Any one kind, kept, would add 150 MiB.


def test_an_internal_error_shows_nothing_and_is_logged(small):
    reply = small.client.post(f"{SEGMENT}?top_k={faults.CRASH}", content=CUBE)
    assert_problem(reply, 500, "internal_error")
    assert "secret" not in reply.text
    assert "a secret of the inside" in small.logged(reply.headers["x-request-id"])[0]["exception"]


def test_trailers_are_as_limited_as_headers(small):
    with small.connect() as connection:
        connection.sendall(POST + b"Transfer-Encoding: chunked\r\n\r\n1\r\nv\r\n0\r\nX-Long: ")
        small.wait_for_metric("pointserve_requests_in_flight", 1)
        connection.sendall(b"x" * 66_000)
        assert "too long" in read_reply(connection).text


def test_endless_headers_are_refused(small):
    with small.connect() as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"x" * 66_000)
        assert read_reply(connection).status_code == 400


def test_a_stalled_upload_times_out(hasty):
    with hasty.begin_post(SEGMENT, Content_Length=1000) as connection:
        connection.sendall(b"ply")
        assert_problem(read_reply(connection), 408, "slow_upload")


def test_a_trickle_times_out_though_it_never_pauses(hasty):
    with hasty.begin_post(SEGMENT, Content_Length=10**6) as connection:
        hasty.wait_for(lambda: has_reply(connection) or connection.sendall(b"x"), "the refusal")
        assert_problem(read_reply(connection), 408, "slow_upload")


def test_a_steady_upload_may_outlast_the_timeout(hasty):
    cloud = cloud_ply(100_000)

    def slowly():
        for start in range(0, len(cloud), 30_000):
            time.sleep(0.05)
            yield cloud[start : start + 30_000]

    assert hasty.client.post(SEGMENT, content=slowly()).status_code == 200


def test_a_long_upload_keeps_room_only_for_what_has_come(hasty):
    cloud, sent = cloud_ply(MAX_POINTS), 0
    hasty.client.post(SEGMENT, content=cloud_ply(20_000))  # It learns that a file takes time.
    with hasty.begin_post(SEGMENT, Content_Length=len(cloud)) as connection:
        hasty.wait_for_metric("pointserve_buffered_bytes", len(cloud))
        assert hasty.metric("pointserve_backlog_seconds", lane="large") > 0
        while (held := hasty.metric("pointserve_buffered_bytes")) > sent:
            assert sent < len(cloud) / 2
            sent += connection.send(cloud[sent : sent + 16_384])
            time.sleep(0.05)
        assert held > 0
        assert hasty.metric("pointserve_backlog_seconds", lane="large") == 0
        connection.sendall(cloud[sent:-1])
        hasty.wait_for_metric("pointserve_buffered_bytes", len(cloud) - 1)


def test_connections_that_never_finish_their_headers_are_dropped(hasty):
    with hasty.connect() as silent, hasty.connect() as partial, hasty.connect() as reused:
        partial.sendall(b"POST /v1/segment HTTP/1.1\r\nHost")
        reused.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert read_reply(reused).is_success
        reused.sendall(b"\r\n")
        for connection in (silent, partial, reused):
            with suppress(ConnectionResetError):
                assert connection.recv(1) == b""


def test_an_idle_connection_outlives_the_client_timeout(hasty):
    with hasty.begin_post(SEGMENT, Content_Length=len(CUBE)) as connection:
        connection.sendall(CUBE)
        assert read_reply(connection).is_success
        time.sleep(2)
        connection.sendall(HEALTH)
        assert read_reply(connection).is_success


def test_a_client_that_stops_reading_is_dropped(hasty):
    # The padding comes back in the reply, which is then larger than the sockets' buffers.
    cloud = cloud_ply(500).replace(b"end_h", b"element pad 15000000\nproperty uchar v\nend_h")
    cloud += bytes(15_000_000)
    headers = {"Content_Length": len(cloud), "X_Request_ID": "deaf"}
    with hasty.begin_post(f"{SEGMENT}?output=ply", **headers) as connection:
        connection.sendall(cloud)
        assert hasty.logged("deaf")[0]["status"] == 200
        received = 0
        with suppress(ConnectionResetError):
            while piece := connection.recv(MIB):
                received += len(piece)
        assert received < len(cloud)


def test_late_work_times_out_and_a_queue_that_would_be_late_is_refused(hasty, switches):
    with holding(switches), send_held(hasty) as first, send_held(hasty) as second:
        hasty.wait_for_metric("pointserve_workers_busy", 2)
        with send_held(hasty) as never_begun:
            assert_problem(read_reply(never_begun), 429, "overloaded", "within 5 s")
        for connection in (first, second):
            assert_problem(read_reply(connection), 504, "timeout")
        assert hasty.metric("pointserve_workers_busy") == 2
        assert hasty.metric("pointserve_requests_in_flight") == 2
    hasty.wait_for_metric("pointserve_requests_in_flight", 0)

    # Such a file is now known to take long, so a few of them fill the time that there is.
    with ExitStack() as stack:
        for count in range(1, MAX_REQUESTS + 1):
            latest = stack.enter_context(hasty.begin_post(SEGMENT, Content_Length=len(CUBE)))
            hasty.client.get("/healthz")
            if count > 1 and has_reply(latest):
                break
        assert_problem(read_reply(latest), 429, "overloaded", "the queue holds")
