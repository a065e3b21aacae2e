"""Label files or folders, with no server."""

import argparse
import os
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from .finished import Finished
from .messages import report, say
from .reading import add_reading_arguments
from .runtime import add_runtime_arguments, load_model, positive, set_up_process

if TYPE_CHECKING:
    from ..models import Prediction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help="a file or a folder")
    parser.add_argument("--model", required=True, help="a bundled model's name, or a model folder")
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
    from ..geometry import InputError
    from ..models.options import Options
    from ..models.outputs import check_output
    from ..models.prediction import output_for
    from .destinations import output_folder, pair_files

    names = Options.model_fields.keys() - {"output", "attach"}
    options = Options.parse({name: getattr(args, name) for name in names})
    pairs = pair_files(args.files, args.output, args.output_format)
    set_up_process(args.threads)
    model = load_model(args.model, args)
    check_output(model.manifest, options)
    folder = output_folder(args.output)
    finished = Finished(folder) if folder else None
    settings = model.manifest.model_dump_json() + options.model_dump_json() + args.precision

    def label(source: Path, destination: Path | None) -> str:
        origin = Finished.origin(source, settings)
        done = finished and destination and not args.force and finished.has(destination, origin)
        if done and not args.json:
            return "already done"
        # The user never typed a name inside a folder, so only our own results are replaced there.
        if finished and destination and not args.force and finished.is_foreign(destination):
            raise InputError(
                "bad_parameter",
                f"{destination} exists, and is not an earlier result as it was written; "
                "change --output, or replace it with --force",
            )
        saved = output_for(destination) if destination else None
        output = None if saved == "png" else saved  # Any result can be drawn.
        result = model.predict(source, **options.model_dump(exclude_unset=True), output=output)
        if destination and not done:
            destination.parent.mkdir(parents=True, exist_ok=True)
            result.save(destination)
            if finished:
                finished.add(destination, origin)
        _print(result, source, destination, args.json)
        return "labelled"

    outcomes = Counter[str]()
    quiet = True if len(pairs) == 1 else None
    for source, destination in tqdm(pairs, unit="file", leave=False, disable=quiet):
        try:
            outcomes[label(source, destination)] += 1
        except (InputError, OSError, MemoryError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            report(
                "there is too little memory" if isinstance(error, MemoryError) else error, source
            )
            outcomes["failed"] += 1
    if len(pairs) > 1 or "already done" in outcomes:
        report(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    return 1 if "failed" in outcomes else 0


def _print(result: "Prediction", source: Path, destination: Path | None, as_json: bool) -> None:
    if as_json:
        # A name that is not UTF-8 cannot be JSON text as it stands.
        name = os.fsencode(source).decode(errors="backslashreplace")
        sys.stdout.buffer.write(result.to_json(file=name) + b"\n")
        sys.stdout.buffer.flush()
    else:
        say(f"{source}: {_describe(result)}" + (f" -> {destination}" if destination else ""))


def _describe(result: "Prediction") -> str:
    from ..models import Classification, Segmentation

    if isinstance(result, Classification):
        answer = f"{result.label} ({result.confidence:.0%})"
    else:
        assert isinstance(result, Segmentation)
        counts = ", ".join(f"{name} {count}" for name, count in result.counts.items())
        answer = f"{len(result.labels)} {result.on}: {counts}"
    return " ".join([answer, *(f"[{note}]" for note in result.notes)])
