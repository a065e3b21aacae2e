"""Label files or folders, with no server."""

import argparse
import os
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from .messages import report, say
from .reading import add_reading_arguments
from .runtime import add_runtime_arguments, load_model, positive, set_up_process, share_cores

if TYPE_CHECKING:
    from ..models import Prediction
    from .saving import Entry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help="a file or a folder")
    parser.add_argument(
        "--model", required=True, help="a name from `pointserve models`, or a model folder"
    )
    parser.add_argument(
        "--output",
        metavar="PATH",
        help="a .ply, .npz, .las, .laz, .json or .png file for one input, or a folder to fill",
    )
    parser.add_argument(
        "--output-format",
        choices=["ply", "npz", "las", "laz", "json", "png"],
        help="for a folder's files (default: LAS, LAZ and NPZ stay so, the rest become PLY)",
    )
    parser.add_argument(
        "--force", action="store_true", help="label finished files again, and replace other files"
    )
    parser.add_argument("--json", action="store_true", help="print the REST reply, a line a file")
    add_reading_arguments(parser)
    parser.add_argument("--viewpoint", metavar="X,Y,Z", help="where estimated normals point to")
    parser.add_argument("--votes", metavar="N|all", help="a scene model's passes (default: 1)")
    parser.add_argument("--top-k", type=positive, help="classes to list in JSON (default: 5)")
    parser.add_argument(
        "--on",
        metavar="points|faces",
        help="what to label (default: points; faces for a mesh model)",
    )
    parser.add_argument(
        "--recolor", action="store_true", help="replace a file's own colours with class colours"
    )
    parser.add_argument(
        "--set-classification",
        action="store_true",
        help="in LAS, write the model's ASPRS codes over the file's own classes too",
    )
    add_runtime_arguments(parser)


def run(args: argparse.Namespace) -> int:
    share_cores()
    set_up_process(args.threads)
    from ..geometry import InputError
    from ..models.batches import Outcome
    from ..models.device import first_line
    from ..models.options import Options
    from ..models.outputs import check_output
    from .destinations import output_folder, pair_files
    from .saving import Entry, Saver

    names = Options.model_fields.keys() - {"output", "attach"}
    options = Options.parse({name: getattr(args, name) for name in names})
    pairs = pair_files(args.files, args.output, args.output_format)
    model = load_model(args.model, args)
    check_output(model.manifest, options)
    saver = Saver(output_folder(args.output), model.manifest, options, args.precision, args.force)

    outcomes = Counter[str]()

    def fail(source: Path, error: Exception) -> None:
        expected = isinstance(error, InputError | OSError | MemoryError)
        if isinstance(error, BrokenPipeError) or not (expected or len(pairs) > 1):
            raise error
        reason = error if expected else f"{first_line(error)} (run it alone for a traceback)"
        report("there is too little memory" if isinstance(error, MemoryError) else reason, source)
        outcomes["failed"] += 1

    entries = []
    for source, destination in pairs:
        try:
            entry = saver.plan(source, destination)
        except (InputError, OSError) as error:
            fail(source, error)
            continue
        if entry.is_done and not args.json:
            outcomes["already done"] += 1
        else:
            entries.append(entry)

    def deliver(entry: Entry, result: Outcome) -> None:
        if isinstance(result, Exception):
            return fail(entry.source, result)
        try:
            saver.save(result, entry)
            _print(result, entry, args.json)
        except Exception as error:
            return fail(entry.source, error)
        outcomes["labelled"] += 1

    given = options.model_dump(exclude_unset=True)
    with closing(model.predict_each([entry.source for entry in entries], **given)) as results:
        for entry in tqdm(entries, unit="file", leave=False, disable=len(pairs) == 1 or None):
            deliver(entry, next(results))  # No name holds a result while the next file is read.
    if len(pairs) > 1 or "already done" in outcomes:
        report(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return 1 if "failed" in outcomes else 0


def _print(result: "Prediction", entry: "Entry", as_json: bool) -> None:
    if as_json:
        # A name that is not UTF-8 cannot be JSON text as it stands.
        name = os.fsencode(entry.source).decode(errors="backslashreplace")
        sys.stdout.buffer.write(result.to_json(file=name) + b"\n")
        sys.stdout.buffer.flush()
    else:
        arrow = f" -> {entry.destination}" if entry.destination else ""
        say(f"{entry.source}: {_describe(result)}{arrow}")


def _describe(result: "Prediction") -> str:
    from ..models import Classification, Segmentation

    if isinstance(result, Classification):
        answer = f"{result.label} ({result.confidence:.0%})"
    else:
        assert isinstance(result, Segmentation)
        counts = ", ".join(f"{name} {count}" for name, count in result.counts.items())
        answer = f"{len(result.labels)} {result.on}: {counts}"
    return " ".join([answer, *(f"[{note}]" for note in result.notes)])
