"""Runs an ONNX graph with ONNX Runtime, one cloud at a time."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .device import DeviceError, first_line

_CUDA = "CUDAExecutionProvider"
_TYPES = {torch.float32: np.float32, torch.int64: np.int64, torch.int32: np.int32}


class NoCudaProvider(DeviceError):
    """ONNX Runtime cannot use a GPU that PyTorch can."""


def plan_tables(plan: Sequence[Any]) -> dict[str, Tensor]:
    """A plan's tables by their names in a graph, as in `plan0.neighbours`, less empty ones."""
    return {
        f"plan{number}.{name}": table
        for number, level in enumerate(plan)
        for name, table in level._asdict().items()
        if table.numel()
    }


def load_cuda_libraries() -> None:
    """The CUDA provider finds only what is loaded already, and PyTorch loads all but cuRAND.

    ONNX Runtime's own `preload_dlls` would print its complaints among a command's results.
    """
    with suppress(ImportError, RuntimeError):  # The provider then fails, which is reported.
        import_module("cuda.pathfinder").load_nvidia_dynamic_lib("curand")


def _open_session(graph: bytes | Path, device: torch.device) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads would otherwise spin on the cores that the plan's kernels need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # It keeps a layout for every size that it meets.
    options.log_severity_level = 4  # Errors are raised as well.
    if device.type == "cpu":
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    cannot = f"ONNX Runtime cannot use {device}"
    if _CUDA not in onnxruntime.get_available_providers():
        raise NoCudaProvider(f"{cannot}: install onnxruntime-gpu in place of onnxruntime")
    load_cuda_libraries()
    providers = [(_CUDA, {"device_id": device.index or 0, "use_tf32": 0}), "CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(graph, options, providers)
    # It lists the provider even where that cannot load, and then settles for the CPU.
    if _CUDA not in session.get_providers():
        raise NoCudaProvider(
            f"{cannot}: its CUDA provider did not load; it needs cuDNN, "
            f"and a build for CUDA {torch.version.cuda} as PyTorch is"
        )
    session.disable_fallback()
    return session


class OnnxEngine:
    """Feeds a graph what it names of `points`, `features`, `offsets`, `cells` and a plan's tables.

    Thread-safe. Tensors are read where they lie, on the host or the GPU; logits are on the host.
    """

    def __init__(self, graph: bytes | Path, plan: nn.Module | None, device: torch.device) -> None:
        self.device = device
        self._session = _open_session(graph, device)
        self._names = [given.name for given in self._session.get_inputs()]
        self._output = self._session.get_outputs()[0].name
        planned = any(name.startswith("plan") for name in self._names)
        self._plan = copy.deepcopy(plan).to(device) if plan is not None and planned else None

    def __call__(
        self, points: Tensor, features: Tensor, offsets: Tensor, cells: Tensor | None = None
    ) -> Tensor:
        clouds = [slice(*bounds) for bounds in pairwise(offsets.tolist())]
        with torch.inference_mode():
            logits = [
                self._run(points[rows], features[rows], None if cells is None else cells[rows])
                for rows in clouds
            ]
        return logits[0] if len(logits) == 1 else torch.cat(logits)

    def _run(self, points: Tensor, features: Tensor, cells: Tensor | None) -> Tensor:
        offsets = torch.tensor([0, len(points)])
        known = {"points": points, "features": features, "offsets": offsets}
        if cells is not None:
            known["cells"] = cells
        if self._plan is not None:
            known |= plan_tables(self._plan(points, offsets, cells))
        if unknown := [name for name in self._names if name not in known]:
            raise ValueError(f"its input {unknown[0]!r} is none of {', '.join(known)}")

        binding = self._session.io_binding()
        tensors = {name: known[name].contiguous() for name in self._names}  # Alive until the end.
        for name, tensor in tensors.items():
            place = tensor.device.type, tensor.device.index or 0
            binding.bind_input(name, *place, _TYPES[tensor.dtype], tensor.shape, tensor.data_ptr())
        binding.bind_output(self._output)
        if self.device.type == "cuda":  # ONNX Runtime reads them on a stream of its own.
            torch.cuda.current_stream(self.device).synchronize()
        try:
            self._session.run_with_iobinding(binding)
        except Exception as error:
            if "Failed to allocate memory" in str(error):
                raise RuntimeError(f"out of memory: {first_line(error)}") from None
            raise
        return torch.from_numpy(binding.copy_outputs_to_cpu()[0])
