"""From a checkpoint and its config to a model folder, which is written whole or not at all."""

import secrets
import shutil
from pathlib import Path

from pydantic import ValidationError

from .. import folder
from ..manifest import Manifest
from ..networks import Network
from ..validation import one_line
from .checkpoint import read_checkpoint
from .choices import Choices, Conversion
from .errors import Refusal
from .openpoints import convert_openpoints
from .pct import convert_pct, is_pct
from .pointcept import convert_pointcept
from .postech import convert_postech
from .presets import PRESETS
from .python_config import read_python_config
from .section import Section
from .weights import Weights
from .yaml_config import read_yaml_config


def _refuse_unused(choices: Choices, source: str) -> None:
    if choices.condition:
        raise Refusal(f"--condition is for multi-dataset (PPT) checkpoints, not for {source}'s")
    if choices.revision:
        choices.notes.append(f"--revision is about Pointcept, and changes nothing for {source}.")


def _released(config: Section, preset: str, choices: Choices) -> None:
    """A preset says that these are released weights, which its config must not contradict."""
    backbone = config.section("model").section("backbone", {})
    if backbone.values.get("type") != "PT-v3m1":
        raise Refusal(f"the preset {preset} is for the released PTv3, which this config is not")
    if "enc_mode" in backbone and not choices.revision:
        raise Refusal(
            f"the preset {preset} means revision 1.5.1, but the config is a current one (it has "
            "enc_mode); leave out the preset, or give --revision"
        )
    if not choices.revision:
        choices.revision = "1.5.1"
        choices.notes.append(
            "The preset takes revision 1.5.1, which trained the released weights. "
            "For weights that you trained, give their --config and --revision."
        )


def _convert(
    checkpoint: Path, path: Path | None, preset: str | None, choices: Choices
) -> Conversion:
    if preset is not None and preset not in PRESETS:
        raise Refusal(f"there is no preset {preset!r}; the presets are {', '.join(PRESETS)}")
    weights = Weights(read_checkpoint(checkpoint))
    if is_pct(weights):
        if path or preset or choices.features:
            raise Refusal("this is a PCT checkpoint, which takes no config, preset or --features")
        _refuse_unused(choices, "PCT")
        return convert_pct(weights, choices)

    home = checkpoint.absolute().parent  # Pointcept's trainer writes `config.py` beside `model/`.
    if path is None and home.name == "model" and home.with_name("config.py").is_file():
        path = home.with_name("config.py")
        choices.notes.append(f"Used the config {path}.")
    if path is not None and path.suffix.lower() in (".yaml", ".yml"):
        if preset:
            raise Refusal(
                f"the preset {preset} is for the released PTv3; name classes by --classes"
            )
        config = Section(read_yaml_config(path))
        source = "openpoints" if "model" in config else "POSTECH"
        _refuse_unused(choices, source)
        return (convert_openpoints if "model" in config else convert_postech)(
            config, weights, choices
        )
    if path is None and preset is None:
        raise Refusal(
            "a checkpoint does not tell its preprocessing; give --config with the config that it "
            f"was trained with, or --preset for a released PTv3 ({', '.join(PRESETS)})"
        )
    config = Section(read_python_config(path) if path else PRESETS[str(preset)])
    if preset:
        _released(config, preset, choices)
    return convert_pointcept(config, weights, choices)


def _write_whole(output: Path, manifest: Manifest, network: Network) -> None:
    target = output.resolve()
    # An empty folder is kept: it may be a mount point, or someone's working folder.
    kept = target.is_dir()
    partial = target if kept else target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        folder.save(partial, manifest, network)
        if not kept:
            partial.rename(target)
    except BaseException as error:
        if kept:
            (target / folder.WEIGHTS_FILE).unlink(missing_ok=True)
        else:
            shutil.rmtree(partial, ignore_errors=True)
        if isinstance(error, OSError):
            raise OSError(error.errno, error.strerror, str(output)) from None
        raise


def import_checkpoint(
    checkpoint: Path,
    output: Path,
    config: Path | None = None,
    preset: str | None = None,
    choices: Choices | None = None,
) -> Manifest:
    """Write the model folder `output`, which must be new or empty.

    Whatever was assumed or left out is added to `choices.notes`. Raises `Refusal` otherwise.
    """
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise Refusal(f"{output} already exists; name a new or empty folder")
    result = _convert(checkpoint, config, preset, choices or Choices())
    try:
        manifest = Manifest(
            task=result.task,
            description=f"Imported from {checkpoint.name}",
            network=result.settings,
            preprocessing=result.preprocessing,
            classes=result.classes,
            data=result.data,
        )
    except ValidationError as error:
        raise Refusal(f"the files do not make a model: {one_line(error)}") from None
    _write_whole(output, manifest, result.network)
    return manifest
