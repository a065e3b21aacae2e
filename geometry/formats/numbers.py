"""Kernels that parse decimal numbers, rounded exactly as Python's `float` rounds them.

Each takes the position of a number's first byte and returns its value and the position after it,
which is -1 where there is no number.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from numba import types

from ...ops.jit import kernel
from .scan import HASH, LOWER_CASE, SPACE, Bytes, byte_at, ends_word, inlined, is_letter, outlined
from .words import high_product, leading_zeros, load8, trailing_zeros, u64

PLUS, MINUS, POINT, ZERO, NINE, LETTER_E = b"+-.09e"
_OPEN, _CLOSE, _COMMA, _SEMICOLON, _QUOTE, _BAR = b'(),;"|'
_NAN, _QNAN, _IND, _INF, _INFINITY = map(int.from_bytes, b"nan qnan ind inf infinity".split())

_strtod: Any = types.ExternalFunction("strtod", types.float64(types.voidptr, types.intp))

QUICK_BYTES = 48  # the most bytes that `quick_number` looks at
_MAX_POWER = 64
_MAX_DIGITS = 800  # no double needs more than 768 to be rounded


def _power_of_ten(power: int) -> tuple[int, float]:
    """10**power as its leading 64 bits, and the power of two that scales them, times 2**65."""
    value = Fraction(10) ** power
    shift = int(value * 2**512).bit_length() - 512 - 64
    return int(value / Fraction(2) ** shift), 2.0 ** (shift + 65)


_POWERS = [_power_of_ten(power) for power in range(-_MAX_POWER, _MAX_POWER + 1)]
_POWER_BITS = np.array([bits for bits, _ in _POWERS], np.uint64)
_POWER_SCALES = np.array([scale for _, scale in _POWERS])
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_SIGNED_POWERS = np.outer(_EXACT_POWERS, [1, -1]).ravel()
_LAST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)
_HALVES = 0.5 ** np.arange(64)
_WHOLE_POWERS = 10 ** np.arange(9, dtype=np.uint64)


@inlined
def is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte <= NINE)


@inlined
def short_run(word: Any) -> tuple[Any, Any]:
    """The value and the length of the digits that eight bytes start with. No branch for each."""
    word ^= u64(0x3030303030303030)
    others = (word | (word + u64(0x7676767676767676))) & u64(0x8080808080808080)
    count = np.int64(trailing_zeros(others)) >> 3
    word = word << u64(32 - 4 * count) << u64(32 - 4 * count)  # one shift cannot be by 64
    return _eight_digits(word), count


@inlined
def _eight_digits(word: Any) -> Any:
    word = (word * u64(10 << 8 | 1) >> u64(8)) & u64(0x00FF00FF00FF00FF)
    word = (word * u64(100 << 16 | 1) >> u64(16)) & u64(0x0000FFFF0000FFFF)
    return word * u64(10000 << 32 | 1) >> u64(32)


@inlined
def digits_before(text: Bytes, end: int, count: int) -> tuple[Any, bool]:
    """The up to eight bytes before `end`, which is 8 or more, as a number; whether they are one."""
    word = (load8(text, end - 8) ^ u64(0x3030303030303030)) & _LAST_BYTES[u64(count)]
    others = (word | (word + u64(0x7676767676767676))) & u64(0x8080808080808080)
    return _eight_digits(word), others == 0


@inlined
def short_number(text: Bytes, at: int, end: int, point: int) -> tuple[Any, bool]:
    """A word of up to 16 bytes and 8 decimals, whose `end` is known; whether it is such a one."""
    negative = text[u64(at)] == MINUS
    digits, at = u64(text[u64(at + negative)]) - u64(ZERO), at + negative + 1
    if digits > u64(9) or end - at >= 16:
        return 0.0, False
    while is_digit(text[u64(at)]):
        digits, at = digits * u64(10) + u64(text[u64(at)] - ZERO), at + 1
    decimals = end - at - 1
    if text[u64(at)] != point or u64(decimals) > u64(8):
        return np.int64(digits) * _SIGNED_POWERS[u64(negative)], at == end
    more, fits = digits_before(text, end, decimals)
    digits = digits * _WHOLE_POWERS[u64(decimals)] + more
    return np.int64(digits) / _SIGNED_POWERS[u64(2 * decimals + negative)], fits


@inlined
def append_digits(text: Bytes, at: int, value: Any) -> tuple[Any, int]:
    """Append a run of digits to `value`, which may wrap."""
    while is_digit(byte_at(text, at)):
        value = value * u64(10) + u64(byte_at(text, at) - ZERO)
        at += 1
    return value, at


@inlined
def parse_digits(text: Bytes, at: int) -> tuple[Any, int]:
    """A run of 1 to 18 digits, whatever follows it."""
    value, end = u64(0), at
    if at + 8 <= len(text):
        value, count = short_run(load8(text, at))
        if 0 < count < 8:
            return np.int64(value), at + count
        end += count
    value, end = append_digits(text, end, value)
    return np.int64(value), end if 0 < end - at <= 18 else -1


@inlined
def parse_float(text: Bytes, at: int) -> tuple[float, int]:
    """A word that is a number, NaN or infinity."""
    value, end = parse_number(text, at, POINT)
    return value, end if end >= 0 and ends_word(byte_at(text, end)) else -1


@inlined
def parse_number(text: Bytes, at: int, point: int) -> tuple[float, int]:
    """A number, NaN or infinity, whatever follows it. `point` is its decimal mark."""
    if at + QUICK_BYTES <= len(text):
        value, end = quick_number(text, at, point)
        if end >= 0 and (text[u64(end)] <= SPACE or _ends_plainly(text[u64(end)])):
            return value, end
    return _parse_any(text, at, point)


@inlined
def quick_number(text: Bytes, at: int, point: int) -> tuple[Any, int]:
    """Most numbers. The caller must check that a separator follows, or there is more to it."""
    negative = text[u64(at)] == MINUS
    start = at + negative
    digits, end = u64(text[u64(start)]) - u64(ZERO), start + 1
    if digits > u64(9):
        return 0.0, -1
    while is_digit(text[u64(end)]) and end < start + 8:  # mostly none or one
        digits = digits * u64(10) + u64(text[u64(end)] - ZERO)
        end += 1
    count, decimals = end - start, 0
    if text[u64(end)] == point:
        more, decimals = short_run(load8(text, end + 1))
        digits = digits * _WHOLE_POWERS[u64(decimals)] + more
        if decimals == 8:
            count *= digits >= _WHOLE_POWERS[8]  # the zero of 0.5 cannot make `digits` wrap
            more, second = short_run(load8(text, end + 9))
            digits = digits * _WHOLE_POWERS[u64(second)] + more
            more, third = short_run(load8(text, end + 17) * u64(second == 8))
            digits = digits * _WHOLE_POWERS[u64(third)] + more
            decimals += second + third
        count, end = count + decimals, end + 1 + decimals
    if count <= 15 and text[u64(end)] | LOWER_CASE != LETTER_E:
        # Both are exact, so there is one rounding. The divisor brings the sign.
        return np.int64(digits) / _SIGNED_POWERS[u64(2 * decimals + negative)], end
    if count > 19:
        return 0.0, -1
    power = -decimals
    if text[u64(end)] | LOWER_CASE == LETTER_E:
        sign = text[u64(end + 1)]
        end += 1 + ((sign == MINUS) | (sign == PLUS))
        exponent, size = short_run(load8(text, end))
        power += np.int64(exponent) * (-1 if sign == MINUS else 1)
        end += size
        if size == 0 or abs(power) > _MAX_POWER:
            return 0.0, -1
    value = _scaled(digits, power)
    return value * _SIGNED_POWERS[u64(negative)], end if value >= 0 else -1


@inlined
def _ends_plainly(byte: int) -> bool:
    return (byte == _COMMA) | (byte == _SEMICOLON) | (byte == _QUOTE) | (byte == _BAR)


@outlined
def _parse_any(text: Bytes, at: int, point: int) -> tuple[float, int]:
    """`parse_number` with no assumption, a byte at a time."""
    sign = byte_at(text, at)
    start = at + ((sign == MINUS) | (sign == PLUS))
    digits, at = append_digits(text, start, u64(0))
    count, decimals = at - start, 0
    if byte_at(text, at) == point:
        digits, end = append_digits(text, at + 1, digits)
        decimals, at = end - at - 1, end
    value, at = _finish_float(text, start, at, digits, count + decimals, -decimals)
    return -value if sign == MINUS else value, at


@inlined
def _scaled(digits: Any, power: int) -> Any:
    """digits * 10**power, or -1 if that is too near halfway between two doubles to tell.

    The product's top 63 bits are too low by under 2. If both ends of that range round to one
    double, so does the true value (after Eisel and Lemire).
    """
    shift, place = leading_zeros(digits | u64(1)), u64(power + _MAX_POWER)
    top = np.int64(high_product(digits << shift, _POWER_BITS[place]) >> u64(1))
    return (
        float(top) * _POWER_SCALES[place] * _HALVES[shift] if float(top) == float(top + 2) else -1.0
    )


@inlined
def _finish_float(
    text: Bytes, start: int, at: int, digits: Any, count: int, power: int
) -> tuple[float, int]:
    """The rest of `_parse_any`, once its digits are in `digits`."""
    if count == 0:
        return _parse_non_finite(text, start)
    if byte_at(text, at) == HASH and byte_at(text, at - 1) == POINT:  # Visual C's 1.#QNAN
        return _parse_non_finite(text, at + 1)
    digits_end = at
    if byte_at(text, at) | LOWER_CASE == LETTER_E:
        sign = byte_at(text, at + 1)
        exponent, at = parse_digits(text, at + 1 + ((sign == MINUS) | (sign == PLUS)))
        power += -exponent if sign == MINUS else exponent
    if at < 0:
        return 0.0, -1
    first = start
    while count > 19 and text[first] <= ZERO:  # leading zeros cannot have made `digits` wrap
        count -= text[first] == ZERO
        first += 1
    if count <= 19 and digits <= u64(1 << 53) and -22 <= power <= 0:
        return np.int64(digits) / _EXACT_POWERS[-power], at
    cut = max(count - 19, 0)
    if cut:
        digits = _first_digits(text, first)
    value = _scaled(digits, power + cut) if abs(power + cut) <= _MAX_POWER else -1.0
    # What was cut off adds less than 1 to `digits`, so it cannot matter unless 1 does.
    if value < 0 or (cut and value != _scaled(digits + u64(1), power + cut)):
        value = _round_slowly(text, start, digits_end, power)
    return value, at


@inlined
def _first_digits(text: Bytes, at: int) -> Any:
    """The first 19 digits of a number that has more."""
    digits = u64(0)
    for _ in range(19):
        at += not is_digit(text[u64(at)])  # the decimal mark
        digits, at = digits * u64(10) + u64(text[u64(at)] - ZERO), at + 1
    return digits


@inlined
def _parse_non_finite(text: Bytes, at: int) -> tuple[float, int]:
    """`nan`, `inf` and their longer spellings, such as `Infinity` and `nan(ind)`."""
    letters, end = 0, at
    while is_letter(byte_at(text, end)) and end <= at + 8:
        letters, end = letters << 8 | byte_at(text, end) | LOWER_CASE, end + 1
    infinite = (letters == _INF) | (letters == _INFINITY)
    if end > at + 8 or not infinite | (letters == _NAN) | (letters == _QNAN) | (letters == _IND):
        return 0.0, -1
    if byte_at(text, end) == _OPEN:
        end += 1
        while is_letter(byte_at(text, end)):
            end += 1
    while is_digit(byte_at(text, end)) or byte_at(text, end) == _CLOSE:
        end += 1
    return np.inf if infinite else np.nan, end


@kernel(_nrt=True, forceinline=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _round_slowly(text: Bytes, start: int, end: int, power: int) -> float:
    """Ask the C library, spelling the number with no decimal point so that no locale matters."""
    spelled = np.empty(_MAX_DIGITS + 16, np.uint8)
    spelled[0], size, inexact = ZERO, 1, False
    for at in range(start, end):
        if not is_digit(text[at]) or (size == 1 and text[at] == ZERO):
            continue
        if size < _MAX_DIGITS:
            spelled[size] = text[at]
            size += 1
        else:
            inexact |= text[at] != ZERO
            power += 1
    spelled[size] = ZERO + inexact  # one more digit stands for all that were left off
    power -= 1
    spelled[size + 1], spelled[size + 2] = LETTER_E, MINUS if power < 0 else PLUS
    power = min(abs(power), 9999)
    for place in range(4):
        spelled[size + 6 - place] = ZERO + power % 10
        power //= 10
    spelled[size + 7] = 0
    return _strtod(spelled.ctypes, 0)
