"""Receives a request's body, within limits of size and time."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request

from .problems import Problem

# Each second of an upload must be paid for with this many bytes, or a trickle would never end.
SLOWEST_RATE = 16 << 10
# What a form adds to the file that it carries.
_FRAMING = 16 << 10
_DRAIN_BYTES = 1 << 20


def declared_size(request: Request, max_bytes: int) -> int:
    """The body's size, or 0 if it comes in chunks. Raises `too_large`."""
    # The parser allows any number of leading zeros, and `int` no more than 4300 digits.
    size = int(request.headers.get("content-length", "").strip().lstrip("0") or 0)
    _check_size(size, max_bytes)
    return size


async def receive_body(
    request: Request,
    max_bytes: int,
    patience: float,
    reserve: Callable[[int], None] | None,
    drain: Callable[[list[bytes]], Awaitable[None]] | None = None,
) -> list[bytes]:
    """The body in pieces, since joining a large one would hold up the event loop.

    Args:
        patience: the seconds by which the upload may fall behind `SLOWEST_RATE`.
        reserve: called with the size so far, before each piece is kept.
        drain: is handed the pieces as they add up, and only the last few are returned.
    """
    clock = asyncio.get_running_loop().time
    pieces: list[bytes] = []
    size, drained, deadline = 0, 0, clock() + patience
    try:
        async with asyncio.timeout_at(deadline) as timeout:
            while True:
                message = await request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                piece = message.get("body", b"")
                size += len(piece)
                _check_size(size, max_bytes)
                if reserve:
                    reserve(size)
                pieces.append(piece)
                if not message.get("more_body"):
                    return pieces
                if drain and size - drained >= _DRAIN_BYTES:
                    timeout.reschedule(None)  # A slow disk is not the client's fault.
                    left = deadline - clock()
                    await drain(pieces)
                    pieces, drained, deadline = [], size, clock() + left
                deadline = min(deadline + len(piece) / SLOWEST_RATE, clock() + patience)
                timeout.reschedule(deadline)
    except TimeoutError:
        raise Problem(
            "slow_upload",
            f"the upload stalled after {size:,} bytes; it may not pause for {patience:g} s, "
            f"or stay below {SLOWEST_RATE >> 10} KiB/s",
        ) from None


def _check_size(size: int, max_bytes: int) -> None:
    if is_too_large(size, max_bytes):
        raise too_large(max_bytes)


def is_too_large(size: int, max_bytes: int) -> bool:
    return size > max_bytes + _FRAMING


def too_large(max_bytes: int) -> Problem:
    return Problem("too_large", f"the upload holds over {max_bytes:,} bytes, the limit")
