"""Decides where `predict` writes each result, before any work, so that no file is lost."""

import errno
import os
from collections import Counter
from pathlib import Path

from ..geometry import InputError
from ..geometry.files import files_by_suffix, is_prose
from ..models.prediction import output_for
from .finished import Finished
from .messages import report

_KEPT_FORMATS = (".las", ".laz", ".npz")  # the others come back as PLY


def output_folder(output: str | None) -> Path | None:
    """The folder that `--output` names, unless it names a file."""
    if not output:
        return None
    target = Path(output)
    if not (target.is_dir() or output.endswith(("/", os.sep)) or not target.suffix):
        return None
    if target.exists() and not target.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), output)
    return target


def pair_files(
    paths: list[Path], output: str | None, format: str | None = None
) -> list[tuple[Path, Path | None]]:
    """Each input file with the file to write for it, if any. `format` is for a folder's files."""
    folder = output_folder(output)
    if format and folder is None:
        raise InputError("bad_parameter", "--output-format needs a folder as --output")
    inputs = _find_inputs(paths, folder)
    if not output:
        return [(source, None) for source in inputs]
    if folder is not None:
        names = {source: folder / name for source, name in _output_names(inputs, format).items()}
    elif len(inputs) > 1:
        raise InputError(
            "bad_parameter",
            f"{len(inputs)} files cannot share {output}; give --output a folder, "
            "or use --json to print a line for each",
        )
    else:
        output_for(Path(output))
        names = dict.fromkeys(inputs, Path(output))

    originals = {_identity(source) for source in inputs} - {None}
    taken: dict[str, Path] = {}
    for source, destination in names.items():
        if _identity(destination) in originals:
            raise InputError(
                "bad_parameter", f"the input {destination} would be overwritten; change --output"
            )
        if (other := taken.setdefault(str(destination).casefold(), source)) != source:
            raise InputError(
                "bad_parameter", f"{other} and {source} would both be written to {destination}"
            )
    return list(names.items())


def _find_inputs(paths: list[Path], folder: Path | None) -> dict[Path, Path]:
    """Each input file, with its place inside an output folder."""
    inputs: dict[Path, Path] = {}
    several = sum(path.is_dir() for path in paths) > 1  # then each keeps its name, as with `cp -r`
    for path in paths:
        if not path.is_dir():
            inputs[path] = Path(path.name)
            continue
        files = []
        for file in _without_results(files_by_suffix(path), path, folder):
            if is_prose(file):
                report("passed over: it has no rows of x, y and z", file)
            else:
                files.append(file)
        if not files:
            raise InputError("no_points", f"{path} holds no file of a format that is read")
        top = path.resolve().name if several else ""
        inputs |= {file: top / file.relative_to(path) for file in files}
    return inputs


def _without_results(files: list[Path], path: Path, folder: Path | None) -> list[Path]:
    """The files under `path`, less those of an earlier run if the output folder is there too."""
    if folder is None or not folder.resolve().is_relative_to(path.resolve()):
        return files
    inside = path / folder.resolve().relative_to(path.resolve())
    finished = Finished(inside)
    return [file for file in files if not (file.is_relative_to(inside) and finished.has(file))]


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of one file: links, and other spellings on Windows and macOS."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _output_names(places: dict[Path, Path], format: str | None) -> dict[Path, Path]:
    """`a.obj` becomes `a.ply`, or `a.obj.ply` where `a.stl` is beside it."""
    names = {}
    for source, place in places.items():
        plain = place.with_suffix("") if place.suffix.lower() == ".gz" else place
        own = plain.suffix.lower() if plain.suffix.lower() in _KEPT_FORMATS else ".ply"
        stem = plain.with_suffix("").name
        stem = stem[:-5] if stem.lower().endswith(".copc") else stem  # the output is plain LAZ
        names[source] = plain.with_name(stem + (f".{format}" if format else own))
    uses = Counter(str(name).casefold() for name in names.values())
    return {
        source: name
        if uses[str(name).casefold()] == 1 or name == places[source]
        else name.with_name(places[source].name + name.suffix)
        for source, name in names.items()
    }
