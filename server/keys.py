"""API keys: where they come from, and whose a request is."""

import hashlib
import hmac
import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path

_log = logging.getLogger(__name__)

KEYS_VARIABLE = "POINTSERVE_API_KEYS"  # No option takes a key: `ps` shows those to every user.
_SHORTEST_SAFE = 16


class KeysError(OSError):
    """The server would be less guarded than its operator believes."""


class Keys:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]

    def __bool__(self) -> bool:
        return bool(self._digests)

    def caller(self, authorization: str) -> str | None:
        """What stands for the header's key, or None if it has none of these.

        Digests are compared, all of them, so the time shows nothing of a key, even its length.
        """
        scheme, _, key = authorization.partition(" ")
        digest = hashlib.sha256(key.strip().encode()).digest()
        known = sum([hmac.compare_digest(digest, each) for each in self._digests])
        return digest.hex() if known and scheme.lower() == "bearer" else None


def read_keys(file: Path | None) -> Keys:
    """Those of the variable, with commas between them, and those of the file, one a line."""
    keys: list[str] = []
    if listed := os.environ.get(KEYS_VARIABLE, "").strip():
        keys += _checked(listed.split(","), KEYS_VARIABLE)
    if file:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        keys += _checked(["" if line.strip().startswith("#") else line for line in lines], file)
    if any(len(key) < _SHORTEST_SAFE for key in keys):
        _log.warning("An API key has under %d characters, and could be guessed", _SHORTEST_SAFE)
    return Keys(keys)


def _checked(entries: list[str], source: object) -> list[str]:
    keys = [entry.strip() for entry in entries]
    for number, key in enumerate(keys, 1):
        if not re.fullmatch(r"[!-~]*", key):
            raise KeysError(
                f"entry {number} of {source} is no key: it must be ASCII, with no space"
            )
    if not any(keys):
        raise KeysError(f"{source} holds no key")
    return [key for key in keys if key]
