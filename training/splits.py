"""Holds out validation data: whole files, or whole sites, and never scattered points."""

import logging
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..geometry import InputError
from ..geometry.rows import usable_rows
from .dataset import Dataset, Example, Labelled, Strip
from .recipe import Recipe

_SITE_GAP = 1000.0  # Metres. Scans this close share their terrain, their trees and their builders.

log = logging.getLogger(__name__)


def split(dataset: Dataset, recipe: Recipe) -> tuple[Dataset, Dataset]:
    """The training data and the validation data. Raises where either would be empty."""
    random = np.random.default_rng(recipe.seed)
    scans = recipe.preprocessing.frame in ("scene", "sensor") and dataset.task == "segmentation"
    if recipe.hold_out:
        held_out = _by_name(dataset, recipe.hold_out)
    elif scans and len(dataset.examples) == 1:
        return _by_strip(dataset, recipe)
    elif scans and recipe.preprocessing.frame == "scene":
        held_out = _by_site(dataset, recipe, random)
    else:
        held_out = _by_file(dataset, recipe.validation, random)
    training = dataset.only(example for example in dataset.examples if example not in held_out)
    if len(training.examples) < (1 if scans else 2) or not held_out:
        raise InputError("bad_parameter", "there are too few files to train on and to validate")
    return training, dataset.only(example for example in dataset.examples if example in held_out)


def _by_name(dataset: Dataset, patterns: tuple[str, ...]) -> set[Example]:
    for pattern in patterns:
        if not any(example.matches(pattern) for example in dataset.examples):
            raise InputError("bad_parameter", f"hold_out: no file matches {pattern!r}")
    return {example for example in dataset.examples if any(map(example.matches, patterns))}


def _by_file(dataset: Dataset, share: float, random: np.random.Generator) -> set[Example]:
    """Each class or group gives up the same share."""
    kinds: dict[range, list[Example]] = defaultdict(list)
    for example in dataset.examples:
        kinds[example.class_ids].append(example)
    held_out: set[Example] = set()
    for kind in kinds.values():
        count = min(max(round(share * len(kind)), 1), len(kind) - 1)
        held_out.update(kind[at] for at in random.permutation(len(kind))[:count])
    return held_out


def _ground_plan(file: Labelled, recipe: Recipe) -> tuple[NDArray[np.float64], list[int]]:
    """A scan's usable points as seen from above, and the two axes that those are."""
    axes = [axis for axis in range(3) if axis != "xyz".index(recipe.up)]
    points = file.shape.points[usable_rows(file.shape)][:, axes]
    if not len(points):
        raise InputError("no_points", "it has no usable point")
    return points, axes


def _sites(boxes: NDArray[np.float64]) -> NDArray[np.int64]:
    """A number for each (2, 2) box, the same for those that a chain of near ones links."""
    sites = np.arange(len(boxes))
    for at, (low, high) in enumerate(boxes):
        gaps = np.maximum(boxes[:, 0] - high, low - boxes[:, 1]).max(axis=1)
        sites[np.isin(sites, sites[gaps < _SITE_GAP])] = sites[at]
    return np.unique(sites, return_inverse=True)[1]


def _by_site(dataset: Dataset, recipe: Recipe, random: np.random.Generator) -> set[Example]:
    boxes, sizes = [], []

    def measure(file: Labelled) -> None:
        plan = _ground_plan(file, recipe)[0]
        # Quantiles, so that a stray point does not link two sites.
        boxes.append(np.quantile(plan, [0.001, 0.999], axis=0) * (file.shape.units or (1,))[0])
        sizes.append(np.count_nonzero(file.labels >= 0))

    dataset.read_each(measure, "Finding the sites")
    sites = _sites(np.array(boxes))
    if not sites.any():
        log.info("The scans share one site or one origin, so files are held out instead of sites")
        return _by_file(dataset, recipe.validation, random)
    shares = np.bincount(sites, sizes) / max(sum(sizes), 1)
    chosen: list[int] = []
    for site in random.permutation(len(shares)):
        closer = shares[chosen].sum() + shares[site] / 2 < recipe.validation
        if closer and shares[site] and len(chosen) + 1 < len(shares):
            chosen.append(site)
    chosen = chosen or [int(np.where(shares > 0, shares, np.inf).argmin())]
    return {e for e, site in zip(dataset.examples, sites, strict=True) if site in chosen}


def _by_strip(dataset: Dataset, recipe: Recipe) -> tuple[Dataset, Dataset]:
    """A lone scan gives up one end."""
    parts: list[Dataset] = []

    def cut(file: Labelled) -> None:
        if file.on == "faces":
            raise InputError("bad_parameter", "a second file is needed to validate on")
        plan, axes = _ground_plan(file, recipe)
        longer = int(plan.std(axis=0).argmax())
        border = float(np.quantile(plan[:, longer], 1 - recipe.validation))
        for bounds in ((-math.inf, border), (border, math.inf)):
            parts.append(dataset.only([replace(file.example, strip=Strip(axes[longer], *bounds))]))

    dataset.read_each(cut)
    log.info("There is one scan, so a strip at its end is held out")
    return parts[0], parts[1]
