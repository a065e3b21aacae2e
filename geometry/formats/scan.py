"""Kernels that step through text. Past its end they see line feeds, so none reads out of bounds."""

import numpy as np
from numpy.typing import NDArray

from ...ops.jit import kernel

Bytes = NDArray[np.uint8]

TAB, LF, CR, SPACE, HASH = b"\t\n\r #"
_A, _Z = b"az"
LOWER_CASE = 0x20  # the bit that makes a letter lower case

# For kernels that allocate nothing. Counting references to the text would cost more than parsing.
lean_kernel = kernel(_nrt=False)
inlined = kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
# For a rare path or a loop of its own, which would only bloat the loop that calls it. Unless it
# is stated, Numba takes `forceinline` from the first caller.
outlined = kernel(_nrt=False, forceinline=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def as_array(data: bytes | memoryview) -> Bytes:
    """A view of `data`. It is always read-only, so each kernel is compiled for one type."""
    return np.frombuffer(memoryview(data).toreadonly(), np.uint8)


@inlined
def byte_at(text: Bytes, at: int) -> int:
    return text[np.uint64(at)] if at < len(text) else LF  # unsigned: no test for negative indices


@inlined
def ends_line(byte: int) -> bool:
    return (byte == LF) | (byte == CR)


@inlined
def ends_row(byte: int) -> bool:
    """Whether `byte` ends a line or starts a comment."""
    return (byte == LF) | (byte == CR) | (byte == HASH)


@inlined
def is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@inlined
def is_letter(byte: int) -> bool:
    return _A <= byte | LOWER_CASE <= _Z


@inlined
def ends_word(byte: int) -> bool:
    return is_blank(byte) | ends_row(byte)


@inlined
def skip_blanks(text: Bytes, at: int) -> int:
    while is_blank(byte_at(text, at)):
        at += 1
    return at


@inlined
def line_end(text: Bytes, at: int) -> int:
    while byte_at(text, at) != LF and byte_at(text, at) != CR:
        at += 1
    return at


@inlined
def next_row(text: Bytes, at: int) -> int:
    """Where the next word starts, past empty lines and comments; the text's length if none does."""
    while at < len(text) and ends_word(byte_at(text, at)):
        at = line_end(text, at) if byte_at(text, at) == HASH else at + 1
    return at
