"""Numbers in text are rounded exactly as Python rounds them."""

from decimal import Decimal, localcontext

import numpy as np
import pytest

from pointserve.geometry.formats import read
from tests.geometry import refusal


def parsed(words):
    return read("".join(f"v 0 0 {word}\n" for word in words).rstrip().encode()).points[:, 2]


def assert_exact(words):
    expected = np.array([float(word) for word in words])
    np.testing.assert_array_equal(parsed(words).view(np.uint64), expected.view(np.uint64))


@pytest.mark.parametrize(
    "style", ["%r", "%.3f", "%.9f", "%.17f", "%.19f", "%.22f", "%g", "%.8E", "%.18e", "%.30e"]
)
def test_random_values(style):
    random = np.random.default_rng(0)
    ordinary = random.normal(size=5000) * 10.0 ** random.integers(-8, 9, 5000)
    any_bits = random.integers(0, 0x7FF << 52, 2000).view(np.float64)
    assert_exact([style % value for value in [*ordinary.tolist(), *any_bits.tolist()]])


def test_near_and_on_ties():
    random = np.random.default_rng(1)
    words = []
    with localcontext(prec=1000):
        for value in random.random(1500) * 10.0 ** random.integers(-70, 70, 1500):
            tie = (Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2
            words += [f"{tie:.17e}", f"{tie:.18e}", f"{tie:e}", f"{tie.next_plus():e}"]
            words += [f"{tie:.{digits}{style}}" for digits in (19, 20, 24) for style in "ef"]
    assert_exact(words)


def test_edges():
    edges = "0 -0 +1 1. .5 -.5e1 007 1e22 1e23 9007199254740993 9999999999999999999 0e99 0e-30"
    extremes = "18446744073709551616 5e-324 2e-324 1.7976931348623157e308 1e309 1e-99999 1e99999"
    assert_exact([*edges.split(), *extremes.split(), "0." + "0" * 2000 + "1e2001", "1" * 5000])


def test_not_finite():
    assert np.isnan(parsed(["nan", "-NaN", "nan(ind)", "1.#QNAN", "-1.#IND00"])).all()
    assert parsed(["inf", "-Infinity", "1.#INF"]).tolist() == [np.inf, -np.inf, np.inf]


@pytest.mark.parametrize(
    "word", ["-", ".", "e5", "1e", "1e+", "1.2.3", "1-2", "0x10", "1\x102", "info", "index"]
)
def test_not_numbers(word):
    assert refusal(f"v 0 0 0\nv 0 0 {word}\n".encode()).cause == "bad_row"
