import numba
import numpy as np

from pointserve.ops.cpu import simd, wide


def test_a_value_updated_in_place_is_stored_whole():
    @numba.njit
    def bound(values, limits):
        simd.store(values, 0, simd.minimum(simd.load(limits, 0), simd.load(values, 0)))
        zero = wide.zeros(16)
        wide.store(values, 8, simd.maximum(zero, wide.load(zero, values, 8)))

    values = np.tile(np.float32([-2, 2]), 12)
    bound(values, np.ones(8, np.float32))
    assert values.tolist() == [-2, 1] * 4 + [0, 2] * 8
    assert "maskmov" not in bound.inspect_asm(bound.signatures[0])
