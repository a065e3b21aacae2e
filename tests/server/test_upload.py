"""A body gives the same file however it is cut into pieces."""

import gzip
import random

import pytest

from pointserve.geometry import InputError, Limits
from pointserve.server.upload import Envelope, Unwrapper

HEAD = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.ply"\r\n\r\n'
LIMITS = Limits()


def unwrapped(pieces, boundary=None, gzipped=False, limits=LIMITS):
    content = []
    unwrapper = Unwrapper(Envelope(b"", boundary, gzipped), limits, content.append)
    unwrapper.write(pieces)
    return unwrapper.finish(), b"".join(content)


@pytest.mark.parametrize("boundary", [None, b"edge"])
@pytest.mark.parametrize("members", [0, 1, 3])
def test_the_cuts_make_no_difference(boundary, members):
    rng = random.Random(members)
    for _ in range(100):
        words = [b"\r\n", b"--", b"\r\n--edg", b"\r", b"\0", rng.randbytes(9)]
        file = b"".join(rng.choices(words, k=rng.randrange(30)))
        body = HEAD + file + b"\r\n--edge--\r\n" if boundary else file
        if members:
            step = len(body) // members + 1
            parts = (body[n * step :][:step] for n in range(members))
            body = b"".join(gzip.compress(part) + bytes(rng.randrange(3)) for part in parts)
        cuts = sorted(rng.choices(range(len(body) + 1), k=rng.choice([0, 3, 300])))
        pieces = [body[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        # With no members, it may only say that it is gzipped.
        gzipped = members > 0 or rng.random() < 0.5
        assert unwrapped(pieces, boundary, gzipped) == (boundary and "a.ply", file)


def test_gzip_that_unpacks_in_several_steps_is_whole_and_bounded():
    for size in (2 << 20, (2 << 20) + 1):
        body = gzip.compress(bytes(size))
        assert unwrapped([body], gzipped=True)[1] == bytes(size)
    for bad, limits, cause in (
        (body, Limits(max_bytes=1 << 20), "too_large"),
        (body[:-1], LIMITS, "truncated"),
        (body[:-8] + bytes(8), LIMITS, "not_this_format"),
        (body + b"more", LIMITS, "not_this_format"),
    ):
        with pytest.raises(InputError) as caught:
            unwrapped([bad], gzipped=True, limits=limits)
        assert caught.value.cause == cause
