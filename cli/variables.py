"""Lets a `POINTSERVE_*` variable stand in for each option that the command line leaves out."""

import argparse
import os
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _Variable:
    """An option's default. It is checked late, so that a bad value stops only its own command."""

    name: str
    text: str
    action: argparse.Action
    parser: argparse.ArgumentParser

    def value(self) -> Any:
        if self.action.nargs == "*":
            return [item.strip() for item in self.text.split(",") if item.strip()]
        convert = self.action.type if callable(self.action.type) else str
        try:
            value = convert(self.text)
        except argparse.ArgumentTypeError as error:
            self.parser.error(f"{self.name}: {error}")
        if self.action.choices and value not in self.action.choices:
            choices = ", ".join(self.action.choices)
            self.parser.error(f"{self.name}: expected one of {choices}, not {self.text!r}")
        return value


def default_to_variables(parser: argparse.ArgumentParser, *only: str) -> None:
    """Call this after adding the options, and `read_variables` on what was parsed."""
    for action in parser._actions:
        if only and action.dest not in only:
            continue
        name = f"POINTSERVE_{action.dest.upper()}"
        text = os.environ.get(name, "").strip()
        # Kubernetes sets POINTSERVE_PORT=tcp://… in every pod beside a Service called pointserve.
        if text and not text.startswith("tcp://") and (action.nargs != 0 or action.type):
            action.default = _Variable(name, text, action, parser)


def read_variables(args: argparse.Namespace) -> None:
    for option, value in vars(args).items():
        if isinstance(value, _Variable):
            setattr(args, option, value.value())
