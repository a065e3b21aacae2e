"""The `pointserve` command. Heavy imports wait inside each `run`, so that `--help` is instant."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import doctor, evaluate, export, import_, inspect, models, predict, serve, train
from .messages import report
from .variables import default_to_variables, read_variables

# Each module has a docstring for its help, `add_arguments(parser)` and `run(args) -> exit status`.
COMMANDS = (serve, predict, inspect, models, import_, export, train, evaluate, doctor)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"pointserve {version('pointserve')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="pointserve", description="Classify and segment 3D files with Point Transformers."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name = module.__name__.rpartition(".")[2].rstrip("_")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        # So that an image's choice of device holds for every command run in it.
        shared = ("device", "engine", "precision", "threads")
        default_to_variables(command, *(() if module is serve else shared))
        command.set_defaults(run=module.run)
    return parser


def _is_users_mistake(error: Exception) -> bool:
    if isinstance(error, OSError):  # A port in use need not wait for PyTorch.
        return True
    from ..geometry import InputError
    from ..models.device import DeviceError
    from ..models.folder import ModelError

    return isinstance(error, InputError | DeviceError | ModelError)


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    read_variables(args)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pointserve").setLevel(logging.INFO)
    try:
        status = args.run(args)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if not _is_users_mistake(error):
            raise
        report(error)
        return 1
