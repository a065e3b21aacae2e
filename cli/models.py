"""List the bundled models, and any others that are named."""

import argparse
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from .messages import say_table
from .runtime import import_libraries

if TYPE_CHECKING:
    from ..models.manifest import Manifest


def add_models_dir_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--models-dir",
        type=Path,
        default=os.environ.get("POINTSERVE_MODELS_DIR") or None,
        help="a folder of model folders to list too",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_models_dir_argument(parser)
    parser.add_argument("--json", action="store_true", help="print what GET /v1/models gives")


def manifests_at_hand(args: argparse.Namespace) -> dict[str, "Manifest"]:
    from ..models.catalog import BUNDLED, models_in
    from ..models.folder import read_manifest

    folders = models_in(BUNDLED) | (models_in(args.models_dir) if args.models_dir else {})
    return {name: read_manifest(folder) for name, folder in folders.items()}


def run(args: argparse.Namespace) -> int:
    import_libraries()
    models = [manifest.summary(name) for name, manifest in manifests_at_hand(args).items()]
    if args.json:
        print(json.dumps({"models": models}))
        return 0
    rows = [("NAME", "TASK", "CLASSES", "ACCURACY", "DESCRIPTION")]
    for model in models:
        scored = [
            f"{model['scores'][split]['accuracy']:.1%} on {split}"
            for split in ("test", "validation")
            if "accuracy" in model["scores"].get(split, {})
        ]
        accuracy = scored[0] if scored else "-"
        count = str(len(model["classes"]))
        rows.append((model["name"], model["task"], count, accuracy, model["description"]))
    say_table(rows)
    return 0
