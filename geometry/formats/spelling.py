"""Kernels that write a float32 as text that reads back as the same value."""

from typing import Any

import numpy as np

from .numbers import LETTER_E, MINUS, PLUS, POINT, ZERO
from .scan import Bytes, inlined, outlined
from .words import store8, u64

_PLAIN_BYTES, _EXPONENT_BYTES = 11, 14
_LEAST_PLAIN = 2.0**-6  # from here up, nine decimals tell any two float32 apart
_NAN, _INF = np.frombuffer(b"nan", np.uint8), np.frombuffer(b"inf", np.uint8)


@inlined
def _is_plain(value: float) -> bool:
    return ((value >= _LEAST_PLAIN) & (value <= 1)) | (value == 0)


@inlined
def spelled_size(value: float) -> int:
    """The bytes that `spell` writes, or for NaN, infinity and negative numbers a few more."""
    return _PLAIN_BYTES if _is_plain(value) else _EXPONENT_BYTES + (value < 0)


@inlined
def _eight_digits(number: Any) -> Any:
    """Halves, then pairs, then digits, each step on all the word's parts at once."""
    high = number // u64(10000)
    word = high | (number - high * u64(10000)) << u64(32)
    high = (word * u64(10486) >> u64(20)) & u64(0x0000007F0000007F)
    word = high | (word - high * u64(100)) << u64(16)
    high = (word * u64(103) >> u64(10)) & u64(0x000F000F000F000F)
    return high | (word - high * u64(10)) << u64(8) | u64(0x3030303030303030)


@inlined
def spell(value: float, out: Bytes, at: int) -> int:
    """Write it as 0.970000029 or 1.25000000e-03, and return where that ends."""
    if not _is_plain(value):
        return _spell_any(value, out, at)
    billionths = u64(np.int64(np.float64(value) * 1e9 + 0.5))
    tenths = billionths // u64(10**8)
    whole = u64(tenths == 10)
    out[u64(at)], out[u64(at + 1)] = u64(ZERO) + whole, POINT
    out[u64(at + 2)] = u64(ZERO) + tenths - u64(10) * whole
    store8(out, at + 3, _eight_digits(billionths - tenths * u64(10**8)))
    return at + _PLAIN_BYTES


@outlined
def _spell_any(value: float, out: Bytes, at: int) -> int:
    if value < 0:
        out[at], at = MINUS, at + 1
    if not np.isfinite(value):
        for place in range(3):
            out[at + place] = _NAN[place] if np.isnan(value) else _INF[place]
        return at + 3
    scaled, power = abs(np.float64(value)), 0
    while scaled < 1:
        scaled, power = scaled * 10, power - 1
    while scaled >= 9.999999995:
        scaled, power = scaled / 10, power + 1
    first, rest = divmod(np.int64(scaled * 1e8 + 0.5), 10**8)
    out[at], out[at + 1] = ZERO + first, POINT
    store8(out, at + 2, _eight_digits(u64(rest)))
    out[at + 10], out[at + 11] = LETTER_E, MINUS if power < 0 else PLUS
    out[at + 12], out[at + 13] = ZERO + abs(power) // 10, ZERO + abs(power) % 10
    return at + _EXPONENT_BYTES
