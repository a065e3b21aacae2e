"""Trains a network on a data folder, and writes a model folder."""

import io
import logging
import math
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn
from tqdm import tqdm

from ..geometry import InputError
from ..geometry.files import write_whole
from ..models import folder
from ..models.manifest import Manifest, distinct_colors
from ..models.model import Model
from ..models.validation import one_line
from .dataset import Dataset, find_dataset
from .draws import NO_CLASS, Batch, Draws, batch_count, epoch_batches
from .meshes import MeshDraws
from .objects import ObjectDraws
from .optimizer import Optimizer
from .recipe import Recipe
from .scores import evaluate
from .shortcuts import shortcuts

CHECKPOINT_FILE = "checkpoint.pt"
_WARM_UP_SHARE = 0.05
_NORM_MOMENTUM = 0.1

# Each frame's data, loaded from the training files. The path is a folder for scratch files.
_DRAWS: dict[str, Callable[[Dataset, Recipe, Path], Draws]] = {
    "object": ObjectDraws,
    "mesh": MeshDraws,
}

log = logging.getLogger(__name__)


def _by_class(key: str, given: Mapping[str, Any], dataset: Dataset, rest: Any = None) -> list[Any]:
    """A recipe's table of class names, in the classes' order. `rest` fills it, if it may be."""
    if unknown := given.keys() - dataset.classes:
        raise InputError("bad_parameter", f"{key}: the data has no class {min(unknown)!r}")
    if rest is None and (missing := set(dataset.classes) - given.keys()):
        raise InputError("bad_parameter", f"{key} lacks the class {min(missing)!r}")
    return [given.get(name, rest) for name in dataset.classes]


def _manifest(dataset: Dataset, recipe: Recipe) -> Manifest:
    if recipe.network.in_channels != (channels := recipe.preprocessing.channels):
        raise InputError("bad_parameter", f"network.in_channels must be {channels}")
    codes = _by_class("asprs_codes", recipe.asprs_codes, dataset) if recipe.asprs_codes else None
    try:
        return Manifest(
            task=dataset.task,
            description=recipe.description,
            network=recipe.network,
            preprocessing=recipe.preprocessing,
            classes=dataset.classes,
            colors=distinct_colors(len(dataset.classes)),
            asprs_codes=tuple(codes) if codes else None,
            one_group_per_shape=dataset.grouped,
            data=recipe.data,
            licence=recipe.licence,
        )
    except ValidationError as error:
        raise InputError("bad_parameter", one_line(error)) from None


def _rate(progress: float, recipe: Recipe) -> float:
    """A short rise, then half a cosine down to zero."""
    fall = (1 + math.cos(math.pi * progress)) / 2
    return recipe.learning_rate * min(progress / _WARM_UP_SHARE, fall)


def _learn(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    batch: Batch,
    weights: Tensor,
    recipe: Recipe,
) -> float:
    """One step. Returns the mean loss of the batch's labelled rows."""
    with shortcuts(network), torch.autocast("cpu", torch.bfloat16, enabled=recipe.bfloat16):
        logits = network(batch.points, batch.features, batch.offsets, batch.cells)
    logits = logits.float()
    total = nn.functional.cross_entropy(
        logits,
        batch.labels.clamp(min=-1),
        weights,
        ignore_index=-1,
        label_smoothing=recipe.label_smoothing,
        reduction="sum",
    )
    total = total - logits[batch.labels == NO_CLASS].log_softmax(dim=1).mean(dim=1).sum()
    loss = total / weights[batch.labels[batch.labels != -1].clamp(min=0)].sum().clamp(min=1e-6)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


class _Checkpoint:
    """The state after each epoch, so that the same command carries on after a kill."""

    def __init__(self, path: Path, run: dict[str, Any], **parts: Any) -> None:
        self.path, self._run, self._parts = path, run, parts

    def restore(self) -> int:
        """Load what there is, and return the number of epochs done."""
        if not self.path.exists():
            return 0
        saved = torch.load(self.path, map_location="cpu", weights_only=True)
        if saved["run"] != self._run:
            raise InputError(
                "bad_parameter",
                f"{self.path} is from a run with other data or settings; "
                "delete it, or choose another output folder",
            )
        for name, part in self._parts.items():
            part.load_state_dict(saved[name])
        log.info("Resuming after epoch %d", saved["epochs"])
        return saved["epochs"]

    def save(self, epochs: int) -> None:
        states = {name: part.state_dict() for name, part in self._parts.items()}
        buffer = io.BytesIO()
        torch.save({"run": self._run, "epochs": epochs, **states}, buffer)
        write_whole(self.path, buffer.getvalue())


def _inherit(network: nn.Module, manifest: Manifest, start: Path) -> int:
    """Take over an earlier model's weights, and return a number that stands for them."""
    earlier = folder.read_manifest(start)
    if (earlier.task, earlier.network) != (manifest.task, manifest.network):
        raise InputError(
            "bad_parameter",
            f"cannot start from {start.name}: it must do {manifest.task}, "
            "with the network settings that the recipe has",
        )
    trained = folder.read_network(start, earlier)
    if not isinstance(trained, nn.Module):
        raise InputError("bad_parameter", f"cannot start from {start.name}: it has no weights file")
    weights = trained.state_dict()
    if earlier.classes != manifest.classes:
        weights = {key: value for key, value in weights.items() if "head.output." not in key}
    network.load_state_dict(weights, strict=False)
    return zlib.crc32((start / folder.WEIGHTS_FILE).read_bytes())


def train(data: Path, output: Path, recipe: Recipe, start: Path | None = None) -> Manifest:
    """Train for the recipe's epochs and keep the last. Validation files are only ever scored.

    `start` is a model folder to go on from. Where the classes differ, its last layer is not used.
    """
    if (output / folder.MANIFEST_FILE).exists():
        raise InputError("bad_parameter", f"{output} already holds a model; choose another folder")
    dataset = find_dataset(data, recipe.label_field, recipe.legend(), recipe.ignore)
    if recipe.hold_out:
        training, validation = dataset.split_by_name(recipe.hold_out)
    else:
        training, validation = dataset.split(recipe.validation, recipe.seed)
    if not training.examples or not validation.examples:
        raise InputError("bad_parameter", f"{data} has too few files to train on and to validate")
    weights = torch.tensor(_by_class("class_weights", recipe.class_weights, dataset, 1.0))
    manifest = _manifest(dataset, recipe)
    torch.manual_seed(recipe.seed)
    network = manifest.build_network()
    # Added to each epoch's seed, so that a second run does not meet the first one's batches.
    lineage = _inherit(network, manifest, start) if start else 0
    optimizer = Optimizer(network, recipe.weight_decay)
    files = [example.path.relative_to(data).as_posix() for example in dataset.examples]
    run = {
        "recipe": recipe.model_dump(),
        "classes": dataset.classes,
        "files": files,
        "from": lineage,
    }
    checkpoint = _Checkpoint(output / CHECKPOINT_FILE, run, network=network, optimizer=optimizer)
    done = checkpoint.restore()

    log.info(
        "Training %s of %d classes on %d files; %d more are held out for validation",
        *(dataset.task, len(dataset.classes), len(training.examples), len(validation.examples)),
    )
    output.mkdir(parents=True, exist_ok=True)
    draws = _DRAWS[recipe.preprocessing.frame](training.repeated(recipe.repeat), recipe, output)

    def validate() -> dict[str, float]:
        return evaluate(Model(output.name, manifest, network, device="cpu"), validation).headline()

    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm1d)]
    steps = batch_count(draws, recipe.batch_size)
    for epoch in range(done, recipe.epochs):
        torch.manual_seed(recipe.seed + 1 + lineage + epoch)
        title = f"Epoch {epoch + 1}/{recipe.epochs}"
        random = np.random.default_rng([recipe.seed, lineage + epoch])
        drawn = epoch_batches(draws, recipe.batch_size, random, torch.device("cpu"))
        batches = tqdm(drawn, title, steps, False, disable=None)
        total_loss = 0.0
        for step, batch in enumerate(batches, start=epoch * steps):
            for group in optimizer.param_groups:
                group["lr"] = _rate((step + 0.5) / (recipe.epochs * steps), recipe)
            for norm in norms:
                # Their first moments are placeholders, which would outlast a short run.
                norm.momentum = max(_NORM_MOMENTUM, 1 / (step + 1))
            total_loss += _learn(network, optimizer, batch, weights, recipe)
        if not math.isfinite(total_loss):
            raise InputError("bad_parameter", "training diverged; lower the learning_rate")
        checkpoint.save(epoch + 1)
        line = f"{title}: loss {total_loss / steps:.3f}"
        if (epoch + 1) % recipe.validate_every == 0 and epoch + 1 < recipe.epochs:
            line += "".join(f", {name} {value:.1%}" for name, value in validate().items())
        log.info("%s", line)

    scores = {"validation": {name: round(value, 4) for name, value in validate().items()}}
    folder.save(output, manifest.model_copy(update={"scores": scores}), network)
    checkpoint.path.unlink()
    return folder.read_manifest(output)
