"""The ops of PCT and TriTransNet."""

import math

import pytest
import torch

from pointserve import ops

from .clouds import offsets_of, strided
from .test_transformer_ops import close
from .test_transformer_ops import device as device


def test_offset_attention_by_hand():
    # The rows of weights are (3/4, 1/4) and (1/2, 1/2), so the columns sum to 5/4 and 3/4.
    mixed = torch.tensor([[math.log(3) ** 0.5, 5, 1], [0, 20, -99]])
    for attend in (ops.offset_attention, ops.offset_attention_naive):
        result = attend(torch.tensor([[100.0], [200]]), mixed, offsets_of([2]), "relu")
        close(result, torch.tensor([[100.0 + 1 + 3 + 8], [200]]))


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize(
    ("sizes", "width", "depth"),
    [([1], 1, 1), ([65, 0, 3], 20, 5), ([1100], 96, 24), ([7, 513], 150, 2)],
)
def test_offset_attention_matches_twin(device, sizes, width, depth, activation):
    features, mixed = torch.randn(sum(sizes), width), torch.randn(sum(sizes), depth + 2 * width)
    # Large energies round coarsely, and leave some columns of weights far below 1e-9.
    for scale, tolerance in ((0.5, 2e-5), (4, 2e-3)):
        scaled = strided(torch.cat([mixed[:, :depth] * scale, mixed[:, depth:]], dim=1))
        inputs = features, scaled, offsets_of(sizes).cpu(), activation
        close(ops.offset_attention(*inputs), ops.offset_attention_naive(*inputs), tolerance)


@pytest.mark.parametrize(
    ("centres", "k", "inputs", "outputs"),
    [(0, 2, 4, 4), (1, 1, 1, 1), (20, 32, 40, 150), (3, 250, 7, 64), (100, 5, 16, 32)],
)
def test_pool_linear_matches_twin(device, centres, k, inputs, outputs):
    rows, weight = torch.randint(30, (centres, k)), torch.randn(inputs, outputs) / inputs**0.5
    given = torch.randn(30, inputs), rows, torch.randn(centres, inputs), weight, weight[0] * 9
    close(ops.pool_linear(*given), ops.pool_linear_naive(*given))


@pytest.mark.parametrize("width", [1, 6, 70])
def test_face_terms_match_twin(device, width):
    inputs = strided(torch.randn(50, width)), torch.randint(50, (50, 3))
    assert torch.equal(ops.face_terms(*inputs), ops.face_terms_naive(*inputs))


def test_neither_threads_nor_batch_mates_change_a_bit():
    torch.manual_seed(0)
    features, mixed, rows = torch.randn(900, 72), torch.randn(900, 160), torch.randint(9, (900, 7))
    before, results = torch.get_num_threads(), []
    try:
        for threads, sizes in ((1, [700]), (3, [200, 700])):
            torch.set_num_threads(threads)
            own, mix = features[-sum(sizes) :], mixed[-sum(sizes) :]
            attended = ops.offset_attention(own, mix, offsets_of(sizes), "gelu")
            pooled = ops.pool_linear(features, rows[-len(own) :], own, mixed[:72], mixed[0])
            results.append([attended[-700:], pooled[-700:]])
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


ONES, ROWS = torch.ones(4, 4), torch.zeros(4, 3, dtype=torch.int64)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: ops.offset_attention(ONES[:, :2], ONES, offsets_of([4]), "relu"), "columns"),
        (lambda: ops.offset_attention(ONES[:, :1], ONES, offsets_of([5]), "relu"), "offsets"),
        (lambda: ops.pool_linear(ONES, ROWS - 1, ONES, ONES, ONES[0]), "neighbour"),
        (lambda: ops.pool_linear(ONES, ROWS, ONES, ONES[:3], ONES[0]), "weight must be"),
        (lambda: ops.face_terms(ONES, ROWS + 4), "neighbour"),
        (lambda: ops.face_terms(ONES, ROWS[:, :2]), "neighbours must be"),
    ],
)
def test_bad_arguments_are_refused(call, reason):
    with pytest.raises((ValueError, IndexError), match=reason):
        call()
