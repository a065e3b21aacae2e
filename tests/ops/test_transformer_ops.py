"""The ops of Point Transformer v2 and v3: CPU and GPU kernels, and the forms for elsewhere."""

import math

import pytest
import torch

from pointserve import ops
from pointserve.ops.dense import to_panels
from pointserve.ops.grouped import score_columns
from pointserve.ops.orders import hilbert_steps
from pointserve.ops.sparse import MAX_CELL, sparse_convolution_dense

from .clouds import batch, offsets_of, strided


@pytest.fixture
def device(backend):
    torch.manual_seed(0)
    with backend.context(), torch.device(backend.device):
        yield torch.device(backend.device)


def close(result, expected, atol=2e-5):
    """Sums of a few hundred products in another order, on values of about 1."""
    torch.testing.assert_close(result, expected, rtol=0, atol=atol)


def random_keys(count, side, clouds=2):
    cells = torch.randint(side, (count, 3))
    return ops.cell_keys(cells, torch.randint(clouds, (count,))).unique()


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(0, 4, 4), (1, 1, 1), (7, 3, 13), (241, 97, 64), (500, 32, 96), (13, 200, 177), (6, 16, 48)],
)
def test_linear_matches_twin(backend, device, rows, inputs, outputs):
    features, residual = strided(torch.randn(rows, inputs)), torch.randn(rows, outputs)
    weights = torch.randn(inputs, outputs) / inputs**0.5, torch.randn(outputs)
    for options in ((), (True, "gelu"), (False, "relu", residual), (True, "none", residual)):
        close(
            ops.linear(features, *weights, *options), ops.linear_naive(features, *weights, *options)
        )
        for way in (ops.linear, ops.linear_naive):
            packed = way(features, to_panels(weights[0]), weights[1], *options)
            same_bits = way is ops.linear and backend.is_cpu
            close(packed, way(features, *weights, *options), 0 if same_bits else 2e-5)
    norm = torch.randn(2, outputs)
    both = residual.flip(0), residual + 3, norm
    close(ops.add_layer_norm(*both), ops.add_layer_norm_naive(*both))


def test_gelu_is_the_exact_form(device):
    values = torch.cat([torch.linspace(-9, 9, 4001), torch.tensor([-1e30, 1e30])])[:, None]
    result = ops.linear(values, torch.ones(1, 1), torch.zeros(1), activation="gelu")
    expected = torch.nn.functional.gelu(values.double()).float()
    torch.testing.assert_close(result, expected, rtol=2e-7, atol=4e-7)  # The tanh form is 5e-4 off.


def test_adjacent_cells_by_hand(device):
    cells = torch.tensor([[0, 0, MAX_CELL], [0, 1, 0], [1, 1, 1], [1, 1, 1]])
    table = ops.adjacent_cells(ops.cell_keys(cells, torch.tensor([0, 0, 0, 1])), 3)
    found = [{tap: row for tap, row in enumerate(taps) if row >= 0} for taps in table.tolist()]
    assert found == [{13: 0}, {13: 1, 23: 2}, {3: 1, 13: 2}, {13: 3}]


@pytest.mark.parametrize(
    ("count", "side", "size"), [(1, 1, 3), (900, 9, 5), (4000, 30, 3), (9, 2, 1)]
)
def test_sparse_convolution_matches_twin(backend, device, count, side, size):
    keys = random_keys(count, side)[: backend.largest // 5 if backend.is_emulated else None]
    table = ops.adjacent_cells(keys, size)
    assert torch.equal(table, ops.adjacent_cells_naive(keys, size))
    inputs = torch.randn(len(keys), 11), table, torch.randn(size**3, 11, 70) / 20, torch.randn(70)
    expected = ops.sparse_convolution_naive(*inputs, "gelu")
    close(ops.sparse_convolution(*inputs, "gelu"), expected)
    close(sparse_convolution_dense(*inputs, "gelu"), expected)
    expected, packed = ops.sparse_convolution_naive(*inputs, "relu"), to_panels(inputs[2])
    for way in (ops.sparse_convolution, ops.sparse_convolution_naive, sparse_convolution_dense):
        close(way(*inputs[:2], packed, inputs[3], "relu"), expected)


def test_sparse_convolution_is_a_dense_one_at_the_occupied_cells():
    torch.manual_seed(0)
    cells = (torch.rand(5, 5, 5) < 0.4).nonzero()
    features, weight, bias = torch.randn(len(cells), 2), torch.randn(27, 2, 3), torch.randn(3)
    volume = torch.zeros(2, 5, 5, 5)
    volume[:, *cells.T] = features.T
    dense = torch.conv3d(volume, weight.permute(2, 1, 0).view(3, 2, 3, 3, 3), bias, padding=1)
    table = ops.adjacent_cells_naive(ops.cell_keys(cells, torch.zeros_like(cells[:, 0])), 3)
    close(ops.sparse_convolution_naive(features, table, weight, bias), dense[:, *cells.T].T)


@pytest.mark.parametrize("depth", [1, 5, 16])
def test_curve_orders_match_twin(device, depth):
    rows = torch.cat([torch.randint(3, (500, 1)), torch.randint(2**depth, (500, 3))], dim=1)
    clouds, cells = rows.unique(dim=0).split([1, 3], dim=1)
    inputs = cells, clouds[:, 0], clouds[:, 0].clamp(min=depth), hilbert_steps(), [3, 0, 2, 1]
    assert torch.equal(ops.curve_orders(*inputs), ops.curve_orders_naive(*inputs))


def test_patches_by_hand():
    patches = ops.cut_patches(offsets_of([5, 0, 1]), 2)
    assert patches.tolist() == [[0, 0, 2], [2, 2, 4], [3, 4, 5], [5, 5, 6]]
    qkv = torch.tensor([[1.0, 0, 4], [0, math.log(3), 8], [1, 0, 0]])
    result = ops.patch_attention_naive(
        qkv, torch.arange(3), ops.cut_patches(offsets_of([3]), 2), 2, 1, 1
    )
    # Shares of 1/4 and 3/4, of a half each, and, over the last two points, of 3/4 and 1/4.
    close(result, torch.tensor([[7.0], [6.0], [6.0]]))


@pytest.mark.parametrize("bound", [None, 2])
@pytest.mark.parametrize(
    ("sizes", "size", "heads", "depth"),
    [([1], 8, 1, 1), ([130, 3, 64], 64, 2, 16), ([700, 301], 301, 3, 5), ([40], 1024, 1, 33)],
)
def test_patch_attention_matches_twin(device, sizes, size, heads, depth, bound):
    offsets = offsets_of(sizes).cpu()
    order = torch.cat([torch.randperm(n) + int(at) for n, at in zip(sizes, offsets, strict=False)])
    inputs = [torch.randn(len(order), 3 * heads * depth), order, ops.cut_patches(offsets, size)]
    position = (
        [torch.randn(3 * (2 * bound + 1), heads), torch.randint(9, (len(order), 3))]
        if bound
        else []
    )
    for scale, tolerance in ((depth**-0.5, 2e-5), (100.0, 5e-3)):  # Scores round 100 times coarser.
        arguments = (*inputs, size, heads, scale, *position)
        close(ops.patch_attention(*arguments), ops.patch_attention_naive(*arguments), tolerance)


def test_a_norm_of_level_rows_stays_finite_in_half(device):
    weights = torch.randn(24, 8).half(), torch.ones(8).half()
    close(ops.linear(torch.full((3, 24), 300.0).half(), *weights, True), torch.ones(3, 8).half())


def grouped_inputs(width, groups, k, device="cpu"):
    with torch.device("cpu"):
        points, offsets = batch("sphere", (37, 3))
        rows = ops.knn_naive(points, offsets, points, offsets, k)[0]
    span = score_columns(groups)
    shapes = (4, width), (width + 1, span), (groups + 1, span), (width + 1, width), (2, width)
    weights = ops.GroupedWeights(*(torch.randn(shape) / shape[0] ** 0.5 for shape in shapes))
    return torch.randn(40, width + 2 * span), points.to(device), rows.to(device), weights


@pytest.mark.parametrize(
    ("width", "groups", "k"), [(1, 1, 1), (48, 6, 8), (40, 2, 5), (34, 17, 20), (192, 24, 16)]
)
def test_grouped_attention_matches_twin(device, width, groups, k):
    inputs = grouped_inputs(width, groups, k, device)
    close(ops.grouped_attention(*inputs), ops.grouped_attention_naive(*inputs))


def test_half_features_give_half_results(device):
    vkq, *rest = grouped_inputs(48, 6, 8, device)
    result = ops.grouped_attention(vkq.half(), *rest)
    close(result, ops.grouped_attention(vkq, *rest).half(), 2e-2)  # Half has three digits.


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("width", [16, 48, 128])
def test_layers_of_usual_widths(device, width, dtype):
    """These take a GPU's wide loads. The twins get the same rounded values, in float32."""
    keys = random_keys(90, 5)
    table, patches = ops.adjacent_cells(keys, 3), ops.cut_patches(offsets_of([len(keys)]).cpu(), 70)
    features, order = torch.randn(len(keys), 3 * width).to(dtype), torch.randperm(len(keys))
    narrow, bias = features[:, :width], torch.randn(width).to(dtype)
    weight = (torch.randn(27, width, width) / (9 * width) ** 0.5).to(dtype)
    for name, arguments in (
        ("sparse_convolution", (narrow, table, weight, bias)),
        ("linear", (narrow + 30, weight[0], bias, True, "none", narrow.float())),
        ("add_layer_norm", (narrow, narrow.flip(0) - 9, torch.rand(2, width))),
        ("patch_attention", (features, order, patches, 70, width // 16, 0.25)),
    ):
        widened = (a.float() if getattr(a, "dtype", None) == dtype else a for a in arguments)
        result, expected = getattr(ops, name)(*arguments), getattr(ops, f"{name}_naive")(*widened)
        assert result.dtype == dtype
        close(result.float(), expected, 2e-5 if dtype == torch.float32 else 6e-3)


def test_threads_do_not_change_a_bit():
    torch.manual_seed(0)
    keys = random_keys(6000, 25)
    features, weight, bias = torch.randn(len(keys), 24), torch.randn(27, 24, 72), torch.randn(72)
    patches = ops.cut_patches(offsets_of([len(keys)]), 100)
    grouped, before, results = grouped_inputs(192, 24, 16), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            qkv = ops.sparse_convolution(features, ops.adjacent_cells(keys, 3), weight, bias)
            attended = ops.patch_attention(qkv, torch.arange(len(keys)), patches, 100, 2, 0.01)
            attended = ops.linear(attended, weight[0], bias, normalize=True)
            results.append([attended, ops.grouped_attention(*grouped)])
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *results))


ONES, ORDER = torch.ones(4, 6), torch.arange(4)
PATCHES = ops.cut_patches(offsets_of([4]), 3)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: ops.linear(ONES, ONES, ONES[0]), "weight must be"),
        (lambda: ops.linear(ONES, ONES.T, ONES[:, 0], activation="tanh"), "activation"),
        (lambda: ops.linear(ONES, ONES.T, ONES[:, 0], residual=ONES), "residual must be"),
        (lambda: ops.linear(ONES, ONES.T[None], ONES[:, 0]), "weight must be"),
        (lambda: ops.curve_orders(ORDER.repeat(3, 1).T, ORDER, ORDER, ORDER, [2]), "steps"),
        (lambda: ops.add_layer_norm(ONES, ONES[:2], ONES[:2]), "branch must be"),
        (lambda: ops.adjacent_cells(ORDER.flip(0), 3), "rise strictly"),
        (
            lambda: ops.sparse_convolution(
                ONES, ORDER.int()[:, None] + 1, ONES.T[None], ONES[:, 0]
            ),
            "table",
        ),
        (lambda: ops.patch_attention(ONES, ORDER * 0, PATCHES, 3, 1, 1.0), "every row once"),
        (lambda: ops.patch_attention(ONES, ORDER, PATCHES, 2, 1, 1.0), "patches must cover"),
        (lambda: ops.patch_attention(ONES, ORDER, PATCHES + 1, 3, 1, 1.0), "patches must cover"),
        (lambda: ops.patch_attention(ONES, ORDER, PATCHES, 3, 1, 1.0, ONES[:3, :1]), "needs cells"),
    ],
)
def test_bad_arguments_never_reach_a_kernel(call, reason):
    with pytest.raises(ValueError, match=reason):
        call()
