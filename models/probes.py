"""Made-up inputs for a model's bare network: to trace it, and to try out an operator's file."""

from dataclasses import replace

import torch

from ..geometry import InputError
from ..geometry.examples import example_shape
from ..geometry.prepare import prepare
from ..geometry.samples import Hints, Sample
from ..geometry.specs import MeshPreparation, ObjectPreparation
from ..ops.selfcheck import difference
from .device import DeviceError, first_line
from .engine import Engine, start_engine
from .folder import ModelError
from .gpu import FP32_TOLERANCE, HALF_TOLERANCE
from .manifest import Manifest
from .networks import Network
from .onnx_graph import Inputs, cached_graph
from .own import OwnFile
from .packing import pack


def probe(manifest: Manifest, size: int = 512) -> Inputs:
    return pack([_sample(manifest, size)], manifest.network.needs_cells)


def _sample(manifest: Manifest, size: int) -> Sample:
    """One prepared shape of about `size` points, or as many as the network needs."""
    spec = manifest.preprocessing
    size = max(size, spec.min_points * (2 if getattr(spec, "voxel_size", None) else 1))
    if isinstance(spec, MeshPreparation):
        spec = replace(spec, faces=max(size, 16))
    elif isinstance(spec, ObjectPreparation):
        spec = replace(spec, points=size)
    sample = next(iter(prepare(example_shape(spec, size), spec, Hints(units=1.0))))
    if (channels := manifest.network.in_channels) == spec.channels:
        return sample
    features = torch.rand(len(sample.points), channels, generator=torch.Generator().manual_seed(0))
    return replace(sample, features=features.numpy())


def graph_of(network: Network, manifest: Manifest) -> bytes:
    return cached_graph(network, manifest.network, probe(manifest))


def start_own(
    file: OwnFile, manifest: Manifest, engine_name: str, device: str, precision: str
) -> Engine:
    """`start_engine`, once the file has shown that it fits its manifest, alone and in a batch."""
    try:
        engine = start_engine(file, engine_name, device, precision)
        spec = manifest.preprocessing
        most = spec.points if isinstance(spec, ObjectPreparation) else 1024
        clouds = [_sample(manifest, size) for size in (most, 3 * most // 4)]
        with_cells = manifest.network.needs_cells
        alone = [engine(*pack([cloud], with_cells)) for cloud in clouds]
        for cloud, logits in zip(clouds, alone, strict=True):
            rows = 1 if manifest.task == "classification" else len(cloud.points)
            shape, wanted = tuple(logits.shape), (rows, len(manifest.classes))
            if shape != wanted:
                raise ValueError(f"its logits have the shape {shape}, not {wanted}")
        tolerance = HALF_TOLERANCE if precision == "half" else FP32_TOLERANCE
        if fault := difference(engine(*pack(clouds, with_cells)), torch.cat(alone), tolerance):
            raise ValueError(f"it must use `offsets` to keep a batch's clouds apart: {fault}")
    except (InputError, DeviceError):
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise ModelError(f"{file.path} cannot be used: {first_line(error)}") from error
    return engine
