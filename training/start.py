"""A trained model that a run goes on from, perhaps with other classes."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from ..geometry import InputError
from ..models import folder
from ..models.manifest import Manifest


@dataclass(frozen=True, eq=False)
class Start:
    name: str
    manifest: Manifest
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path) -> "Start":
        manifest = folder.read_manifest(path)
        network = folder.read_network(path, manifest)
        if not isinstance(network, nn.Module):
            raise InputError("bad_parameter", f"cannot start from {path.name}: it has no weights")
        return cls(path.name, manifest, network.state_dict())

    def fingerprint(self) -> int:
        return zlib.crc32(safetensors.torch.save(self.weights))

    @torch.no_grad()
    def fill(self, network: nn.Module, manifest: Manifest) -> None:
        """Copy the weights into a fresh network. Of the last layers, only those of kept classes."""
        earlier = self.manifest
        if (earlier.task, earlier.network) != (manifest.task, manifest.network):
            raise InputError(
                "bad_parameter",
                f"cannot start from {self.name}: it must do {manifest.task}, "
                "with the network settings that the recipe has",
            )
        kept = [name for name in manifest.classes if name in earlier.classes]
        rows = [[classes.index(n) for n in kept] for classes in (manifest.classes, earlier.classes)]
        # The last layers are those whose shape follows the number of classes.
        with torch.device("meta"):
            wider = manifest.network.build(manifest.task, len(manifest.classes) + 1).state_dict()
        for key, fresh in network.state_dict().items():
            if fresh.shape == wider[key].shape:
                fresh.copy_(self.weights[key])
            else:
                fresh[rows[0]] = self.weights[key][rows[1]]
