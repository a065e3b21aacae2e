"""Point operators on packed batches: one public function each, and a plain `_naive` twin."""

from . import library as library  # registers torch.ops.pointserve
from .attention import AttentionWeights, vector_attention, vector_attention_naive
from .dense import add_layer_norm, add_layer_norm_naive, linear, linear_naive
from .faces import face_terms, face_terms_naive
from .grouped import GroupedWeights, grouped_attention, grouped_attention_naive
from .grouping import (
    group,
    group_naive,
    interpolate,
    interpolate_naive,
    neighbour_offsets,
    pool_neighbours,
    pool_neighbours_naive,
)
from .neighbours import knn, knn_naive
from .offset import offset_attention, offset_attention_naive
from .orders import curve_orders, curve_orders_naive
from .patches import cut_patches, patch_attention, patch_attention_naive
from .pooled import pool_linear, pool_linear_naive
from .sampling import farthest_point_sample, farthest_point_sample_naive
from .sparse import (
    adjacent_cells,
    adjacent_cells_naive,
    cell_keys,
    sparse_convolution,
    sparse_convolution_naive,
)
from .tables import upload
from .warming import warm_up

__all__ = [
    "AttentionWeights",
    "GroupedWeights",
    "add_layer_norm",
    "add_layer_norm_naive",
    "adjacent_cells",
    "adjacent_cells_naive",
    "cell_keys",
    "curve_orders",
    "curve_orders_naive",
    "cut_patches",
    "face_terms",
    "face_terms_naive",
    "farthest_point_sample",
    "farthest_point_sample_naive",
    "group",
    "group_naive",
    "grouped_attention",
    "grouped_attention_naive",
    "interpolate",
    "interpolate_naive",
    "knn",
    "knn_naive",
    "linear",
    "linear_naive",
    "neighbour_offsets",
    "offset_attention",
    "offset_attention_naive",
    "patch_attention",
    "patch_attention_naive",
    "pool_linear",
    "pool_linear_naive",
    "pool_neighbours",
    "pool_neighbours_naive",
    "sparse_convolution",
    "sparse_convolution_naive",
    "upload",
    "vector_attention",
    "vector_attention_naive",
    "warm_up",
]
