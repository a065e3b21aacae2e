"""Works out a data folder's task, classes and files. docs/training.md has the layouts."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..geometry import InputError
from ..geometry.files import shape_files
from ..models.manifest import Manifest
from ..models.networks import Task
from .dataset import Dataset, Example, Reading, naming, with_progress
from .labels import pair_files
from .legend import CLASSES_FILE, Legend, class_lines, found_legend, read_legend

_MOST_CLASSES = 1000


def find_dataset(
    root: Path, reading: Reading | None = None, model: Manifest | None = None
) -> Dataset:
    """`model` is one to be scored, which says what the data leaves open."""
    reading = reading or Reading()
    if not root.is_dir():
        raise InputError("bad_parameter", f"{root} is not a folder")
    shapes = [path for path in shape_files(root) if path.name != CLASSES_FILE]
    by_folder: dict[str, list[Example]] = defaultdict(list)  # The root's own files are under "".
    for path, beside in pair_files(shapes, reading.label_field).items():
        top, *below = path.relative_to(root).parts
        by_folder[top if below else ""].append(Example(path, beside=beside))
    if not by_folder:
        raise InputError("no_points", f"{root} holds no file of a format that is read")
    task = reading.task or (model.task if model else _task(root, by_folder, reading))
    if task == "classification":
        return _class_folders(root, by_folder, reading)
    beside = any(example.beside for own in by_folder.values() for example in own)
    if model and model.labels and not (reading.label_field or beside):
        reading = reading.model_copy(update={"label_field": model.labels.field})
    return _parts(root, by_folder, reading, model)


def _task(root: Path, by_folder: dict[str, list[Example]], reading: Reading) -> Task:
    """Folders are classes, unless there is a sign of labels within the files."""
    listed = class_lines(root / CLASSES_FILE) if (root / CLASSES_FILE).is_file() else None
    signs = (
        reading.label_field or reading.labels_on or reading.classes or reading.ignore,
        len(by_folder) == 1,
        any(example.beside for own in by_folder.values() for example in own),
        any((root / name / CLASSES_FILE).is_file() for name in by_folder if name),
        listed is not None and not by_folder.keys() & {*listed, *_names(root / CLASSES_FILE)},
    )
    return "segmentation" if any(signs) else "classification"


def _names(listed: Path) -> list[str]:
    return list(read_legend(listed).codes)


def _class_folders(root: Path, by_folder: dict[str, list[Example]], reading: Reading) -> Dataset:
    if "" in by_folder:
        raise InputError(
            "wrong_task",
            f"to classify, {root} needs a folder for each class, but "
            f"{by_folder[''][0].path.name} lies in none; for labels on points or faces, "
            "train with --task segmentation",
        )
    listed, classes = root / CLASSES_FILE, list(by_folder)
    if listed.is_file():  # A folder may well be called `01 chair`.
        lines = list(dict.fromkeys(class_lines(listed)))
        classes = lines if by_folder.keys() <= set(lines) else _names(listed)
    examples: list[Example] = []
    for name, own in by_folder.items():
        if name not in classes:
            raise InputError("bad_parameter", f"{listed} does not name the class folder {name!r}")
        class_id = classes.index(name)
        examples += [Example(example.path, range(class_id, class_id + 1)) for example in own]
    return Dataset("classification", tuple(classes), tuple(examples), reading)


def _parts(
    root: Path, by_folder: dict[str, list[Example]], reading: Reading, model: Manifest | None
) -> Dataset:
    """One set of parts, or one for each folder where the folders list different classes."""
    everything = [example for own in by_folder.values() for example in own]
    lists = {name: root / name / CLASSES_FILE for name in by_folder if name}
    legends = {name: read_legend(path) for name, path in lists.items() if path.is_file()}
    if reading.classes is not None:
        sets = {"": (Legend(reading.classes, origin="the list of classes"), everything)}
    elif legends:
        if unlisted := by_folder.keys() - legends.keys():
            raise InputError(
                "bad_parameter",
                f"{by_folder[min(unlisted)][0].path} needs a folder with a {CLASSES_FILE}, "
                f"as {min(legends)} has",
            )
        sets = {f"{name}/": (legends[name], own) for name, own in by_folder.items()}
        if all(legend == legends[min(legends)] for legend in legends.values()):
            sets = {"": (legends[min(legends)], everything)}
    elif (root / CLASSES_FILE).is_file():
        sets = {"": (read_legend(root / CLASSES_FILE), everything)}
    else:
        sets = {
            "": (_model_legend(root, model) if model else _search(everything, reading), everything)
        }

    classes: list[str] = []
    examples: list[Example] = []
    for prefix, (legend, own) in sets.items():
        if model and model.labels and reading.classes is None:
            learnt = _model_legend(root, model)
            legend = learnt if learnt.coarsens(legend) else legend
        legend = legend.without(reading.ignore)
        class_ids = range(len(classes), len(classes) + len(legend.codes))
        classes += [prefix + name for name in legend.codes]
        examples += [replace(example, class_ids=class_ids, legend=legend) for example in own]
    return Dataset("segmentation", tuple(classes), tuple(examples), reading, len(sets) > 1)


def _model_legend(root: Path, model: Manifest) -> Legend:
    """The labels that a model learnt from; failing those, the ones that it writes."""
    if model.one_group_per_shape:
        raise InputError("bad_parameter", f"{root} needs a {CLASSES_FILE} that names its parts")
    codes = model.labels.codes if model.labels else [(at,) for at in range(len(model.classes))]
    ignored = model.labels.ignored if model.labels else ()
    return Legend(dict(zip(model.classes, codes, strict=True)), ignored, "the model")


def _search(examples: list[Example], reading: Reading) -> Legend:
    """A class for each label that the files have."""
    codes: set[int] = set()
    asprs = True
    for example in with_progress(examples, "Finding the classes"):
        with naming(example.path):
            shape = example.shape(reading)
            found = example.labels(shape, reading)
            codes.update(np.unique(found.codes[found.codes >= 0]).tolist())
            asprs &= found.field == "classification" and shape.format in ("las", "laz")
            if len(codes) > _MOST_CLASSES:
                raise InputError(
                    "bad_row",
                    f"the labels take over {_MOST_CLASSES} values, which cannot all be classes; "
                    f"check --label-field, or list the classes in a {CLASSES_FILE}",
                )
    return found_legend(sorted(codes), asprs)
