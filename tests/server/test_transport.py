"""A reply's head waits for its body, and never longer than that."""

import asyncio
import socket

import pytest

from pointserve.server.transport import JoiningTransport

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"


def packets(act):
    """What `act(transport)` sends, on a socket that keeps its writes apart."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    async def run():
        loop = asyncio.get_running_loop()
        transport, _ = await loop.connect_write_pipe(asyncio.Protocol, ours)
        await act(JoiningTransport(transport))
        await asyncio.sleep(0.01)
        transport.close()

    with ours, theirs:
        asyncio.run(run())
        return list(iter(lambda: theirs.recv(1000), b""))


def test_a_head_and_its_body_leave_in_one_write():
    async def reply(transport):
        for piece in (HEAD, memoryview(b"body"), b"more"):
            transport.write(piece)

    assert packets(reply) == [HEAD + b"body", b"more"]


@pytest.mark.parametrize("ending", ["wait", "close"])
def test_a_head_without_a_body_still_leaves(ending):
    async def reply(transport):
        transport.write(HEAD)
        if ending == "close":
            transport.close()

    assert packets(reply) == [HEAD]
