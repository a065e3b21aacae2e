"""Run by test_compile.py: compiles the Triton kernels for a GPU, through their real launch code.

Arguments: the architecture, then `neighbours,width,k,type`, `groups,width,k,type` or
`patches,width,heads,type` for each layer. Prints a line for each kernel.
"""

import json
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction, driver

from pointserve.ops.cuda import cells, fused, products
from pointserve.ops.grouped import score_columns

from .binaries import resources


def neighbour_block(features, k, skipped):
    count, width = features.shape
    groups = width // 8
    shapes = (4, 3), (4, width), (2, width), (width + 1, groups), (groups + 1, groups), (2, width)
    weights = [torch.empty(shape) for shape in shapes]
    points = torch.empty(skipped + count, 3)[skipped:]
    rows = torch.empty(count, k, dtype=torch.int64)
    fused.pool_neighbours(features, points, points, rows, weights[1])
    fused.vector_attention(features.repeat(1, 3), points, rows, *weights)


def group_block(features, k, skipped):
    count, width = features.shape
    span = score_columns(width // 8)
    shapes = (4, width), (width + 1, span), (width // 8 + 1, span), (width + 1, width), (2, width)
    points = torch.empty(skipped + count, 3)[skipped:]
    vkq, rows = features.new_empty(count, width + 2 * span), torch.empty(count, k).long()
    fused.grouped_attention(vkq, points, rows, *map(torch.empty, shapes))


def patch_block(features, heads, skipped):
    count, width = features.shape
    empty, integers = features.new_empty, partial(torch.zeros, dtype=torch.int64)
    table = integers(count, 27).int()
    cells.adjacent_cells(integers(count), integers(9), 3)
    cells.curve_orders(integers(count, 3), integers(count), integers(count), integers(64), [0, 1])
    products.sparse_convolution(features, table, empty(27, width, width), empty(width), "none")
    products.add_layer_norm(features, features, torch.empty(2, width))
    wide = products.linear(features, empty(width, 3 * width), empty(3 * width), True, "gelu", None)
    order = integers(skipped + count)[skipped:]
    products.patch_attention(wide, order, integers(1, 3), 1024, heads, 0.25)
    products.linear(features, empty(width, width), empty(width), False, "relu", features)


BLOCKS = {"neighbours": neighbour_block, "groups": group_block, "patches": patch_block}


def main():
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: target,
        )
    )
    compiled, run = {}, JITFunction.run

    def compile_only(function, *arguments, warmup, **options):
        kernel = run(function, *arguments, warmup=True, **options)
        compiled[kernel.hash] = kernel

    with patch.object(JITFunction, "run", compile_only):
        for layer in sys.argv[2:]:
            block, width, parts, kind = layer.split(",")
            for count, skipped in ((1, 0), (16, 0), (37, 1)):  # None of these may compile again.
                features = torch.empty(count, int(width), dtype=getattr(torch, kind))
                BLOCKS[block](features, int(parts), skipped)
    for kernel in compiled.values():
        report = {
            "name": kernel.name,
            "shared": kernel.metadata.shared,
            "tensor_cores": "mma" in kernel.asm["ptx"] or "tf32" in kernel.asm["ptx"],
        }
        print(json.dumps(resources(kernel.asm["cubin"])[kernel.name] | report))


if __name__ == "__main__":
    main()
