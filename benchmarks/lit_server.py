"""The server's peer: trimesh and the plain network behind LitServe, with batching on.

It shares our preparation and our JSON, but samples and searches with other libraries.
"""

import argparse
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import litserve
import numpy as np
import torch
import trimesh
from starlette.requests import Request
from starlette.responses import Response
from torch import Tensor, nn

from pointserve import ops
from pointserve.cli.runtime import set_up_process
from pointserve.geometry import Shape
from pointserve.geometry.frame import Frame
from pointserve.geometry.nearest import nearest_points
from pointserve.geometry.samples import Labels, Sample
from pointserve.models import folder
from pointserve.models.options import Options
from pointserve.models.packing import pack
from pointserve.models.pipeline import Pipeline
from pointserve.ops.cpu import neighbours, sampling

from .plain import Plain

# A file of this name is sampled as we sample, which fpsample cannot do, to compare answers.
EXACT = "exact"
_BATCH = 8


def _carry(seen: Any, probabilities: Tensor, frame: Frame, places: Any, _: Any) -> Labels:
    rows, distances = map(torch.from_numpy, nearest_points(seen, frame.normalize(places), 3))
    weights = 1 / (distances + 1e-8)
    weights /= weights.sum(dim=1, keepdim=True)
    mixed = nn.functional.embedding_bag(rows, probabilities, mode="sum", per_sample_weights=weights)
    confidence, labels = mixed.max(dim=1)
    return labels.int().numpy(), confidence.numpy().round(4)


def _through_ops(name: str) -> Callable[..., Any]:
    """A stand-in for one of our kernels, which `peer_ops` then reaches as it does the network's."""

    def run(*arguments: Any) -> Any:
        given = (torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arguments)
        found = getattr(ops, name)(*given)
        return tuple(each.numpy() for each in found) if isinstance(found, tuple) else found.numpy()

    return run


def _read(name: str, data: bytes) -> Shape:
    loaded: Any = trimesh.load(
        io.BytesIO(data), Path(name).suffix[1:], process=False, maintain_order=True
    )
    points = np.asarray(loaded.vertices, np.float64)
    if not isinstance(loaded, trimesh.Trimesh):
        return Shape(points)
    corners = np.asarray(loaded.faces).ravel()
    return Shape(points, face_vertices=corners, face_offsets=np.arange(0, len(corners) + 1, 3))


class _PlainPipeline(Pipeline):
    def __init__(self, path: Path) -> None:
        super().__init__(path.name, folder.read_manifest(path))
        network = folder.read_network(path, self.manifest)
        assert isinstance(network, nn.Module)
        self.plain, self.exact = Plain(network), False

    def infer(self, samples: Sequence[Sample]) -> list[Tensor]:
        logits = self.plain(*pack(samples, False), exact_picks=self.exact)
        return list(logits.split([len(sample.points) for sample in samples]))


class _Segmenter(litserve.LitAPI):
    def __init__(self, path: Path, threads: int) -> None:
        # With no timeout at all its workers poll without a pause, and slow each other.
        super().__init__(max_batch_size=_BATCH, batch_timeout=0.001, api_path="/v1/segment")
        self._path, self._threads = path, threads

    def setup(self, device: str) -> None:
        set_up_process(self._threads)
        patch("pointserve.geometry.objects.interpolate_labels", _carry).start()
        for module, name in ((sampling, "farthest_point_sample"), (neighbours, "knn")):
            patch.object(module, name, _through_ops(name)).start()
        self._model, self._options = _PlainPipeline(self._path), Options.parse({})

    def decode_request(self, request: Request, **_: Any) -> Shape:
        file: Any = request["file"]  # By now the request is its form.
        self._model.exact = file.filename.startswith(EXACT)
        return _read(file.filename, file.file.read())

    def predict(self, x: list[Shape], **_: Any) -> list[bytes]:
        model, options = self._model, self._options
        with model.plain.peer_ops(model.exact), torch.inference_mode():
            prepared = [model.prepare(shape, options) for shape in x]
            logits = iter(model.infer([sample for each in prepared for sample in each]))
            replies = []
            for shape, each in zip(x, prepared, strict=True):
                tally = model.tally(each)
                for sample in each:
                    tally.add(sample, next(logits))
                replies.append(model.finish(shape, options, each, tally).to_json())
        return replies

    def encode_response(self, output: bytes, **_: Any) -> Response:
        return Response(output, media_type="application/json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a segmenter's folder")
    for option in ("--port", "--workers", "--threads"):
        parser.add_argument(option, type=int, required=True)
    args = parser.parse_args()
    server = litserve.LitServer(
        _Segmenter(args.model, args.threads),
        accelerator="cpu",
        workers_per_device=args.workers,
        timeout=False,
        fast_queue=True,
    )
    server.run(
        "127.0.0.1",
        args.port,
        log_level="warning",
        generate_client_file=False,
        timeout_keep_alive=3600,
    )


if __name__ == "__main__":
    main()
