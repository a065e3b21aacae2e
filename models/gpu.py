"""What running a network on a GPU adds: self-checks, copies, and the ways that a GPU fails."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial

import torch
from torch import Tensor, nn

from ..geometry.errors import InputError
from ..ops.cuda import runtime, tables
from ..ops.cuda.index import reusing_indexes
from ..ops.selfcheck import Check, difference, op_checks
from .device import DeviceError, fatal_error, first_line, is_out_of_memory, raise_if_broken
from .graphs import Columns, Graphs, drop_graphs
from .networks import Network

# As shares of the largest logit. Rounding gives about 1e-6 in fp32, and 2e-3 in half.
FP32_TOLERANCE, HALF_TOLERANCE = 1e-3, 5e-2


def fault_of(check: Check) -> str | None:
    """What a check finds, or why it could not run, as for want of a compiler."""
    try:
        return check()
    except Exception as error:
        return f"it cannot run: {first_line(error)}"


@cache
def _check_ops(device: torch.device, half: bool) -> None:
    for name, check in op_checks(device, half):
        if fault := fault_of(check):
            raise _failed_check(name, device, fault)


def _failed_check(name: str, device: torch.device, fault: str) -> DeviceError:
    return DeviceError(
        f"{name} failed its self-check on {device}: {fault} "
        "(`pointserve doctor` tells more; `--device cpu` does without the GPU)"
    )


def _forbid_rounded_products() -> None:
    """PyTorch's switches are for the whole process, and some NVIDIA images start with TF32 on."""
    torch.set_float32_matmul_precision("highest")  # `allow_tf32` alone can break its getter.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False


@cache
def _turn(device: torch.device) -> threading.Lock:
    """Passes share a stream anyway. One at a time, none runs out of memory because of another."""
    return threading.Lock()


def _run(
    engine: Callable[..., Tensor], built_in: bool, offsets: Tensor, columns: Columns
) -> Tensor:
    """An operator's own network may move its points in place, and ours never do."""
    points, features, *cells = columns
    with reusing_indexes() if built_in else nullcontext():
        return engine(points, features, offsets, *cells)


class GpuEngine:
    """Runs another engine on a GPU whose kernels have passed their checks. Thread-safe.

    Args:
        build: makes that engine, which takes and gives tensors on the GPU.
        network: the same network on the CPU, to compare with.
        recordable: a CUDA graph can hold that engine's pass.
    """

    def __init__(
        self,
        build: Callable[[], Callable[..., Tensor]],
        network: nn.Module,
        device: torch.device,
        half: bool,
        recordable: bool = False,
    ) -> None:
        self.device, self._half, self._network = device, half, copy.deepcopy(network).eval()
        self._turn, self._checking = _turn(device), False
        self._checked_points = 0
        self._recordable, self._graphs = recordable, None
        _forbid_rounded_products()
        _check_ops(device, half)
        try:
            self._run = partial(_run, build(), isinstance(network, Network))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise DeviceError(f"{device} has too little free memory to load the model") from None

    def __call__(
        self, points: Tensor, features: Tensor, offsets: Tensor, *cells: Tensor | None
    ) -> Tensor:
        """The logits of a packed batch, on the points' device."""
        with self._turn:
            logits = self._run_in_parts(offsets.cpu(), points, features, *cells)
        if self._checking:
            self._check(logits, points, features, offsets, *cells)
            self._checked_points = max(self._checked_points, len(points))
        if self._half and not logits.isfinite().all():
            raise InputError(
                "bad_parameter", "the network overflows half precision on this input; use fp32"
            )
        return logits

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Compare each pass with the CPU's, and raise DeviceError for any that differs or fails.

        CUDA graphs are used only after this, as recording one can upset a program's other threads.
        """
        self._checking = True
        try:
            yield
        finally:
            self._checking = False
        if self._recordable and self._graphs is None:
            self._graphs = Graphs(self._run, self.device)

    def _check(self, logits: Tensor, *inputs: Tensor | None) -> None:
        with torch.inference_mode():
            expected = self._network(*(None if each is None else each.cpu() for each in inputs))
        if fault := difference(logits, expected, HALF_TOLERANCE if self._half else FP32_TOLERANCE):
            raise _failed_check("the forward pass", self.device, fault)

    def _run_in_parts(self, offsets: Tensor, points: Tensor, *columns: Tensor | None) -> Tensor:
        """Halve a batch until its parts fit in the GPU's memory."""
        if (logits := self._try(offsets, points, *columns)) is not None:
            return logits
        had_graphs = drop_graphs(self.device)
        torch.cuda.empty_cache()
        if had_graphs:
            return self._run_in_parts(offsets, points, *columns)
        middle = (len(offsets) - 1) // 2
        if not middle and len(points) <= self._checked_points:  # It is not the input's fault.
            raise DeviceError(
                f"{self.device} has no free memory left for an input that once fitted"
            )
        if not middle:
            raise InputError(
                "too_large", f"the GPU has too little free memory for {len(points):,} points"
            )
        parts: list[Tensor] = []
        for bounds in (offsets[: middle + 1], offsets[middle:]):
            rows = slice(int(bounds[0]), int(bounds[-1]))
            own = (None if column is None else column[rows] for column in columns)
            parts.append(self._run_in_parts(bounds - bounds[0], points[rows], *own))
        return torch.cat(parts)

    def _pass(self, offsets: Tensor, points: Tensor, *columns: Tensor | None) -> Tensor:
        given = points, *columns
        graphs = self._graphs if points.is_cpu and not self._checking else None
        if graphs is not None and (logits := graphs.replay(offsets, given)) is not None:
            return logits
        with runtime.current_device(self.device), tables.keeping({}):
            there = [None if column is None else column.to(self.device) for column in given]
            return self._run(offsets, there).to(points.device)

    def _try(self, offsets: Tensor, points: Tensor, *columns: Tensor | None) -> Tensor | None:
        """None if memory ran out. The exception ends here, as its traceback holds tensors."""
        if fatal := fatal_error():
            raise DeviceError(fatal)
        _forbid_rounded_products()
        try:
            return self._pass(offsets, points, *columns)
        except Exception as error:
            raise_if_broken(self.device)
            if is_out_of_memory(error):
                return None
            if self._checking:
                fault = f"it cannot run: {first_line(error)}"
                raise _failed_check("the forward pass", self.device, fault) from error
            raise
