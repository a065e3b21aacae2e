"""Trains a network on a data folder, and writes a model folder."""

import copy
import logging
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn
from tqdm import tqdm

from ..geometry import InputError
from ..geometry.prepare import prepare
from ..geometry.samples import Hints
from ..models import folder
from ..models.device import choose_device
from ..models.manifest import Manifest
from ..models.model import Model
from ..models.networks import Network
from ..models.palette import distinct_colors
from ..models.validation import one_line
from .calibration import calibrate
from .checkpoint import Checkpoint
from .dataset import Dataset, naming
from .draws import NO_CLASS, Batch, Draws, batch_count, epoch_batches
from .meshes import MeshDraws
from .objects import ObjectDraws
from .optimizer import Optimizer
from .recipe import Recipe
from .scenes import SceneDraws
from .scores import evaluate
from .shortcuts import shortcuts
from .splits import split
from .start import Start

_VALIDATIONS = 10
_WARM_UP_SHARE = 0.05
_NORM_MOMENTUM = 0.1

# Each frame's data, loaded from the training files. The path is a folder for scratch files.
_DRAWS: dict[str, Callable[[Dataset, Recipe, Path], Draws]] = {
    "object": ObjectDraws,
    "mesh": MeshDraws,
    "scene": SceneDraws,
    "sensor": SceneDraws,
}

log = logging.getLogger(__name__)


def _by_class(key: str, given: Mapping[str, Any], dataset: Dataset, rest: Any = None) -> list[Any]:
    """A recipe's table of class names, in the classes' order. `rest` fills it, if it may be."""
    if unknown := given.keys() - dataset.classes:
        raise InputError("bad_parameter", f"{key}: the data has no class {min(unknown)!r}")
    if rest is None and (missing := set(dataset.classes) - given.keys()):
        raise InputError("bad_parameter", f"{key} lacks the class {min(missing)!r}")
    return [given.get(name, rest) for name in dataset.classes]


def _colors(dataset: Dataset, recipe: Recipe) -> tuple[str, ...]:
    if recipe.colors:
        return tuple(_by_class("colors", recipe.colors, dataset))
    return distinct_colors(len(dataset.classes))


def _asprs_codes(dataset: Dataset, recipe: Recipe) -> tuple[int, ...] | None:
    """The recipe's; else, for labels that are a LAS file's classes, each class's first code."""
    if recipe.asprs_codes:
        return tuple(_by_class("asprs_codes", recipe.asprs_codes, dataset))
    first = dataset.examples[0]
    if dataset.legend is None or first.path.suffix.lower() not in (".las", ".laz"):
        return None
    with naming(first.path):
        field = first.labels(first.shape(recipe), recipe).field
    codes = tuple(own[0] for own in dataset.legend.codes.values())
    return codes if field == "classification" else None


def _manifest(dataset: Dataset, recipe: Recipe) -> Manifest:
    if len(dataset.classes) < 2:
        raise InputError("bad_parameter", f"the data has one class only: {min(dataset.classes)}")
    whole = dataset.task == "classification"
    if whole and recipe.preprocessing.frame in ("scene", "sensor"):
        raise InputError("wrong_task", "scenes are segmented; to classify, pass --frame object")
    if recipe.batch_size < 2 and (whole or recipe.preprocessing.frame == "object"):
        raise InputError("bad_parameter", "batch_size must be 2 or more for whole shapes")
    try:
        manifest = Manifest(
            task=dataset.task,
            description=recipe.description,
            network=recipe.network,
            preprocessing=recipe.preprocessing,
            classes=dataset.classes,
            colors=_colors(dataset, recipe),
            asprs_codes=_asprs_codes(dataset, recipe),
            one_group_per_shape=dataset.grouped,
            data=recipe.data,
            licence=recipe.licence,
        )
    except ValidationError as error:
        raise InputError("bad_parameter", one_line(error)) from None
    if recipe.network.in_channels != recipe.preprocessing.channels:
        raise InputError(
            "bad_parameter",
            f"the network reads {recipe.network.in_channels} features, "
            f"but the preprocessing gives {recipe.preprocessing.channels}",
        )
    return manifest


def _build(manifest: Manifest) -> Network:
    try:
        return manifest.build_network()
    except ValueError as error:
        raise InputError(
            "wrong_task", f"the data is for {manifest.task}, but {error}; try ptv1 or ptv3"
        ) from None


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
    with nullcontext() if batch.points.is_cuda else shortcuts(network):
        logits = network(batch.points, batch.features, batch.offsets, batch.cells)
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


def _epoch(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Batch],
    steps: range,
    weights: Tensor,
    recipe: Recipe,
) -> float:
    """Returns the mean loss. `steps` are counted from the start of the run."""
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm1d)]
    total = 0.0
    for step, batch in zip(steps, batches, strict=True):
        for group in optimizer.param_groups:
            group["lr"] = _rate((step + 0.5) / (recipe.epochs * len(steps)), recipe)
        for norm in norms:
            # Their first moments are placeholders, which would outlast a short run.
            norm.momentum = max(_NORM_MOMENTUM, 1 / (step + 1))
        total += _learn(network, optimizer, batch, weights, recipe)
        if not math.isfinite(total):
            raise InputError("bad_parameter", "training diverged; lower the learning_rate")
    return total / len(steps)


def check_unused(output: Path) -> None:
    if (output / folder.MANIFEST_FILE).exists():
        raise InputError("bad_parameter", f"{output} already holds a model; choose another folder")


def _identity(dataset: Dataset, recipe: Recipe, lineage: int) -> dict[str, Any]:
    """What must not change between a stop and a resumption. The data may move."""
    return {
        "recipe": recipe.model_dump_json(exclude={"validate_every"}),
        "classes": dataset.classes,
        "files": [(example.path.name, example.path.stat().st_size) for example in dataset.examples],
        "from": lineage,
    }


def train(
    dataset: Dataset, output: Path, recipe: Recipe, start: Start | None = None, device: str = "auto"
) -> Manifest:
    """Train for the recipe's epochs, keep the last, and calibrate it on the validation files."""
    check_unused(output)
    place = choose_device(device)
    manifest = _manifest(dataset, recipe)
    torch.manual_seed(recipe.seed)
    network = _build(manifest)
    if start:
        start.fill(network, manifest)
    # Added to each epoch's seed, so that a second run does not meet the first one's batches.
    lineage = start.fingerprint() if start else 0
    weights = torch.tensor(_by_class("class_weights", recipe.class_weights, dataset, 1.0))
    network, weights = network.to(place), weights.to(place)
    optimizer = Optimizer(network, recipe.weight_decay)
    run = _identity(dataset, recipe, lineage)
    checkpoint = Checkpoint(output, run, network=network, optimizer=optimizer)
    done = checkpoint.restore()

    training, validation = split(dataset, recipe)
    log.info(
        "Training %s for %s of %d classes on %s, with %d files; %d are held out for validation",
        *(recipe.network.name, dataset.task, len(dataset.classes), place),
        *(len(training.examples), len(validation.examples)),
    )
    output.mkdir(parents=True, exist_ok=True)
    draws = _DRAWS[recipe.preprocessing.frame](training.repeated(recipe.repeat), recipe, output)
    up = recipe.stated_up
    hints = Hints(up)
    validation.read_each(lambda file: prepare(file.shape, recipe.preprocessing, hints), "Checking")

    def as_served() -> Model:
        return Model(output.name, manifest, copy.deepcopy(network).cpu().eval(), device=device)

    steps = batch_count(draws, recipe.batch_size)
    every = recipe.validate_every or math.ceil(recipe.epochs / _VALIDATIONS)
    for epoch in range(done, recipe.epochs):
        torch.manual_seed(recipe.seed + 1 + lineage + epoch)
        random = np.random.default_rng([recipe.seed, lineage + epoch])
        title = f"Epoch {epoch + 1}/{recipe.epochs}"
        drawn = epoch_batches(draws, recipe.batch_size, random, place)
        batches = tqdm(drawn, title, steps, False, disable=None)
        own = range(epoch * steps, (epoch + 1) * steps)
        line = f"{title}: loss {_epoch(network, optimizer, batches, own, weights, recipe):.3f}"
        checkpoint.save(epoch + 1)
        if (epoch + 1) % every == 0 and epoch + 1 < recipe.epochs:
            scores = evaluate(as_served(), validation, up).headline()
            line += "".join(f", {name.replace('_', ' ')} {v:.1%}" for name, v in scores.items())
        log.info("%s", line)

    folder.save(output, calibrate(as_served(), validation, output, up)[0], network.cpu())
    checkpoint.remove()
    return folder.read_manifest(output)
