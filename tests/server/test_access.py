"""A server without keys: where it may listen, and which web pages may use it."""

import pytest

from pointserve.server.keys import KEYS_VARIABLE, KeysError, read_keys
from pointserve.server.listener import listen
from tests.server.harness import CUBE, Server, assert_problem

CLASSIFY = "/v1/classify"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_another_origins_form_is_refused(server, headers):
    reply = server.client.post(CLASSIFY, files={"file": CUBE}, headers=headers)
    assert_problem(reply, 403, "forbidden", "--cors-origins")
    assert not any(name.startswith("access-control") for name in reply.headers)


def test_another_origin_gets_no_preflight_and_no_script_but_may_link(server):
    asking = {"Origin": "https://other.example", "Access-Control-Request-Method": "POST"}
    assert server.client.options(CLASSIFY, headers=asking).status_code == 403
    for use, status in (("script", 403), ("iframe", 403), ("document", 200)):
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": use}
        assert server.client.get("/v1/models", headers=headers).status_code == status


@pytest.mark.parametrize("name", ["other.example", "localhost.example", "127.0.0.1.example"])
def test_a_name_that_was_pointed_at_loopback_is_refused(server, name):
    host = f"{name}:{server.port}"
    headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    for path in ("/v1/models", "/metrics", "/openapi.json"):
        assert_problem(server.client.get(path, headers=headers), 403, "forbidden", name)
    assert server.client.get("/healthz", headers=headers).is_success


@pytest.mark.parametrize("host", ["localhost:8000", "app.localhost", "[::1]:8000", "192.0.2.1"])
def test_its_own_pages_may_use_it(server, host):
    for extra in ({}, {"Sec-Fetch-Site": "same-origin"}):
        headers = {"Host": host, "Origin": f"http://{host}"} | extra
        assert server.client.post(CLASSIFY, content=CUBE, headers=headers).is_success


def test_it_does_not_listen_beyond_loopback_unless_told_to():
    refused = Server("--host", "0.0.0.0")
    assert refused.exit_status() == 1
    (line,) = refused.lines
    assert KEYS_VARIABLE in line and "--allow-keyless" in line


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1"])
def test_no_address_beyond_loopback_is_bound_without_leave(address, monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda address, **_: address[0])
    with pytest.raises(OSError, match="anyone who can reach it"):
        listen(address, 0)
    assert listen(address, 0, beyond_loopback=True) == address
    assert listen("localhost", 0) == "127.0.0.1"


def test_keys_come_from_both_places_and_each_stands_for_one_caller(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv(KEYS_VARIABLE, "one, two,")
    (file := tmp_path / "keys").write_bytes(
        b"\xef\xbb\xbfthree\r\n\r\n# for Prometheus\r\n four \r\n"
    )
    keys = read_keys(file)
    callers = {keys.caller(f"bearer {key}") for key in ("one", "two", "three", "four")}
    assert len(callers - {None}) == 4
    assert "could be guessed" in caplog.text
    for header in (
        "",
        "Bearer",
        "Bearer ",
        "Bearer on",
        "Basic one",
        "one",
        "Bearer é",
        "Bearer #",
    ):
        assert keys.caller(header) is None


@pytest.mark.parametrize("text", ["", "# none yet\n", "a secret with spaces\n"])
def test_a_file_without_usable_keys_stops_the_start_and_is_not_quoted(tmp_path, text):
    (file := tmp_path / "keys").write_text(text)
    with pytest.raises(KeysError, match="no key") as caught:
        read_keys(file)
    assert "secret" not in str(caught.value)
