"""What every network, and every network's settings, have in common."""

from typing import TYPE_CHECKING, Any, Literal

from torch import Tensor, nn

Task = Literal["classification", "segmentation"]


class Network(nn.Module):
    """Packed clouds to logits: (B, classes) for a classifier, (N, classes) for a segmenter.

    A network has two halves. `plan(points, offsets, cells)` works out every index table, as a list
    of named tuples of tensors. `layers(features, plan)` is the arithmetic: unfused, it uses only
    standard operators and reads no size back, so that it exports to ONNX with dynamic sizes.
    """

    if TYPE_CHECKING:  # TorchScript cannot read this annotation.
        plan: nn.Module

    sized_by_offsets = False  # No table's size depends on the coordinates or the cells.

    def layers(self, features: Tensor, plan: Any, /) -> Tensor:
        raise NotImplementedError

    def forward(
        self, points: Tensor, features: Tensor, offsets: Tensor, cells: Tensor | None = None
    ) -> Tensor:
        """`offsets` are on the host. `cells` holds integers a point, for networks that read any."""
        return self.layers(features, self.plan(points, offsets, cells))


class Settings:
    """A network's shape. Each subclass is a frozen dataclass with `name` and `in_channels`."""

    @property
    def min_points(self) -> int:
        """The fewest points that a cloud may have."""
        return 1

    @property
    def needs_cells(self) -> bool:
        return False

    def check_cells(self, cells: Tensor, offsets: Tensor) -> None:
        """Raise ValueError for (N, 3) int64 `cells` that the network cannot take."""

    def build(self, task: Task, classes: int) -> Network:
        """The network, with untrained weights. Raises ValueError for a task that it cannot do."""
        raise NotImplementedError
