"""Runs a network for inference. This is the only module that knows of TorchScript's compiler."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..geometry.errors import InputError
from .device import DeviceError, choose_device
from .gpu import GpuEngine
from .networks.layers import fuse
from .networks.panels import pack_weights
from .networks.programs import WholeNetwork, has_program
from .onnx_engine import NoCudaProvider, OnnxEngine
from .own import OwnFile
from .precision import halve

_CPU = torch.device("cpu")
_log = logging.getLogger(__name__)


# Scripting takes as long as it saves in a hundred small passes, and one file needs only a few.
_PASSES_UNSCRIPTED = 32
_compiler_lock = threading.Lock()


@contextmanager
def _without_deprecation() -> Iterator[None]:
    """Upstream deprecates TorchScript; that is nothing a user of ours can act on."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit\..* is (deprecated|not supported)")
        yield


class TorchScriptEngine:
    """A network with its norms folded and its ops fused, scripted. Thread-safe.

    A `lazy` one runs its first passes from Python, with the same results, unless told to `script`.
    A `whole` one is for this process's CPU alone: a single op, or else with its weights packed.
    """

    _passes = 0
    _is_scripted = False
    _whole: WholeNetwork | None = None

    def __init__(
        self,
        network: nn.Module,
        device: torch.device = _CPU,
        half: bool = False,
        lazy: bool = False,
        whole: bool = False,
    ) -> None:
        self.device = device
        if whole and has_program(network):
            self._whole = self._module = WholeNetwork(network)
        else:
            self._module: Any = (halve(fuse(network)) if half else fuse(network)).to(device)
            if whole:
                pack_weights(self._module)
        if not lazy:
            self.script()

    def script(self) -> None:
        """Compile the network now, unless that is done."""
        with _compiler_lock, _without_deprecation():
            if not self._is_scripted:
                # Not frozen: a frozen graph's call stacks point at freed methods, so that any error
                # inside it, such as running out of memory, can end the process in a segfault.
                self._module = torch.jit.script(self._module)
                self._is_scripted = True

    def __call__(
        self, points: Tensor, features: Tensor, offsets: Tensor, cells: Tensor | None = None
    ) -> Tensor:
        """The logits of a packed batch, whose tensors the caller has checked."""
        self._passes += 1
        if self._passes == _PASSES_UNSCRIPTED:
            self.script()
        # The profiling executor would make the first calls five times slower, and gain nothing.
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            try:
                return self._module(points, features, offsets, cells)
            except RuntimeError as error:
                # TorchScript makes a RuntimeError of whatever an op raises, even of Ctrl-C.
                if "\nRuntimeError: KeyboardInterrupt" in str(error):
                    raise KeyboardInterrupt from None
                raise

    def serialize(self) -> bytes:
        """What `torch.jit.load` reads, once `pointserve.ops` is imported."""
        if self._whole is not None:
            raise ValueError("a network that runs as one op cannot leave its process")
        self.script()
        return self._module.save_to_buffer()


class ScriptFileEngine(TorchScriptEngine):
    """An operator's own TorchScript file, whose `forward` may leave out `cells`."""

    _is_scripted = True

    def __init__(self, path: Path, device: torch.device) -> None:
        self.device = device
        with _without_deprecation():
            module = torch.jit.load(path, map_location=device).eval()
        count = len(module.forward.schema.arguments) - 1
        if count not in (3, 4):
            raise ValueError("its forward must take points, features, offsets and perhaps cells")
        self._module = lambda *inputs: module(*inputs[:count])


class _OnCpu(nn.Module):
    """What a GPU's results are compared with, where there is no plain network."""

    def __init__(self, file: OwnFile) -> None:
        super().__init__()
        self._file = file

    def forward(self, *inputs: Any) -> Tensor:
        return _open(self._file, _CPU)(*inputs)


def _open(file: OwnFile, device: torch.device) -> ScriptFileEngine | OnnxEngine:
    if file.engine == "onnx":
        return OnnxEngine(file.path, file.plan, device)
    return ScriptFileEngine(file.path, device)


Engine = TorchScriptEngine | OnnxEngine | GpuEngine


def start_engine(
    network: nn.Module | OwnFile,
    engine: str,
    device: str,
    precision: str,
    graph: Callable[[], bytes] | None = None,
    lazy: bool = False,
) -> Engine:
    """The engine that a user's three choices name; a ready-made file has only its own.

    `graph` gives the network as ONNX, and is called only if that is needed. `lazy` lets a CPU
    put off scripting until `warming_up`, or until the network has proved to be in steady use.
    """
    for option, given, known in (
        ("engine", engine, ("torchscript", "onnx")),
        ("precision", precision, ("fp32", "half")),
    ):
        if given not in known:
            raise InputError(
                "bad_parameter", f"{option} must be {' or '.join(known)}, not {given!r}"
            )
    place, half = choose_device(str(device)), precision == "half"
    if half and (engine == "onnx" or isinstance(network, OwnFile)):
        raise InputError(
            "bad_parameter", "precision half needs the torchscript engine, and a model with weights"
        )
    if isinstance(network, OwnFile):
        build, network = partial(_open, network), _OnCpu(network)
    elif engine == "onnx":
        assert graph is not None
        build = partial(OnnxEngine, graph(), network.get_submodule("plan"))
    else:
        on_cpu = place.type == "cpu"
        build = partial(TorchScriptEngine, network, half=half, lazy=lazy and on_cpu, whole=on_cpu)

    if place.type == "cuda":
        try:
            recordable = engine == "torchscript" and getattr(network, "sized_by_offsets", False)
            return GpuEngine(partial(build, place), network, place, half, recordable)
        except NoCudaProvider as error:
            if device != "auto":
                raise
            _log.warning("Running on the CPU, because %s", error)
    if half:
        raise DeviceError("precision half is for GPUs, and the model would run on the CPU")
    return build(_CPU)


def warming_up(engine: Engine) -> AbstractContextManager[None]:
    """Script a lazy engine. While this is open, a GPU's passes are compared with the CPU's."""
    if isinstance(engine, TorchScriptEngine):
        engine.script()
    return engine.checking() if isinstance(engine, GpuEngine) else nullcontext()
