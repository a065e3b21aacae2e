"""The space-filling curves along which Point Transformer v3 orders its cells."""

from typing import Literal, get_args

from torch import Tensor, nn

from ... import ops
from ...ops.orders import hilbert_steps

Order = Literal["z", "z-trans", "hilbert", "hilbert-trans"]  # `trans` exchanges x and y first.
ORDERS: tuple[Order, ...] = get_args(Order)


class Curves(nn.Module):
    """Sorts the cells of each cloud along each of some curves."""

    def __init__(self, orders: tuple[Order, ...]) -> None:
        super().__init__()
        self.curves = [ORDERS.index(order) for order in orders]
        self.steps = nn.Buffer(hilbert_steps(), persistent=False)

    def forward(self, cells: Tensor, clouds: Tensor, depths: Tensor) -> Tensor:
        return ops.curve_orders(cells, clouds, depths, self.steps, self.curves)
