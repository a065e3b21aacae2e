"""A part of a parsed config, which checks each value's type and knows which keys were not read."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .errors import Refusal

MAX_BYTES = 4 << 20  # The longest published config has 30 kB.
REQUIRED: Any = object()


@dataclass(frozen=True)
class Unknown:
    """A value that only running the config would give."""

    origin: str


def read_source(path: Path) -> bytes:
    with path.open("rb") as file:
        source = file.read(MAX_BYTES + 1)
    if len(source) > MAX_BYTES:
        raise Refusal(f"{path} is over {MAX_BYTES >> 20} MiB, which is too long for a config")
    return source


def merged(base: Any, changes: Any, depth: int = 8) -> Any:
    """`changes` laid over `base`, mapping by mapping. `_delete_` replaces a mapping whole."""
    if not isinstance(changes, dict):
        return changes
    if not isinstance(base, dict) or changes.get("_delete_") or not depth:
        return {key: value for key, value in changes.items() if key != "_delete_"}
    return base | {key: merged(base.get(key), value, depth - 1) for key, value in changes.items()}


class Section:
    def __init__(self, values: object, place: str = "") -> None:
        if not isinstance(values, Mapping):
            found = values.origin if isinstance(values, Unknown) else reprlib.repr(values)
            raise Refusal(f"the config's {place or 'top level'} must be a mapping, not {found}")
        self.values: Mapping[Any, Any] = values
        self.place = place
        self._read: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def name(self, key: object) -> str:
        return f"{self.place}.{key}" if self.place else str(key)

    def get(self, key: str, kind: Any, default: Any = REQUIRED) -> Any:
        """The value, as the type `kind`."""
        self._read.add(key)
        value = self.values.get(key, default)
        if value is REQUIRED:
            raise Refusal(f"the config has no {self.name(key)}")
        if isinstance(value, Unknown):
            raise Refusal(f"the config's {self.name(key)} comes from {value.origin}; write it out")
        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should")
            raise self.refusal(key, reason) from None

    def section(self, key: str, default: Any = REQUIRED) -> "Section":
        value = self.get(key, Any, default)
        return Section(
            default if value is None and default is not REQUIRED else value, self.name(key)
        )

    def sections(self, key: str) -> list["Section"]:
        """A list of mappings, which may be absent."""
        values = self.get(key, list[Any] | None, None) or []
        return [Section(value, f"{self.name(key)}[{at}]") for at, value in enumerate(values)]

    def refusal(self, key: str, reason: str) -> Refusal:
        value = reprlib.Repr()
        value.maxstring = 80
        shown = value.repr(self.values.get(key))
        return Refusal(f"cannot honour the config's {self.name(key)} = {shown}: {reason}")

    def require(self, key: str, value: object, reason: str = "") -> None:
        """Refuse the key unless it is absent or has this value."""
        if self.get(key, type(value), value) != value:
            raise self.refusal(key, reason or f"only {value!r} is supported")

    def finish(self, *without_effect: str) -> None:
        """Refuse any key that was not read, other than those that cannot change the logits."""
        for key in self.values:
            if key not in self._read and key not in without_effect:
                raise self.refusal(key, "this setting is not supported")

    def build[T](self, make: Callable[..., T], **fields: Any) -> T:
        """Settings from values of this section, which their own checks may refuse."""
        try:
            return make(**fields)
        except Refusal:
            raise
        except (ValueError, OverflowError) as error:
            raise Refusal(f"cannot honour the config's {self.place or 'values'}: {error}") from None
