"""The limits that a container, or systemd, has set on this process's CPU time and memory."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cpu_limit(root: Path = Path("/")) -> float | None:
    """The tightest quota on this process's control group and those above it, in cores."""
    found = _limits(root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min((int(words[0]) / int(words[1]) for words in found if len(words) == 2), default=None)


def memory_limit(root: Path = Path("/")) -> int:
    """The tightest limit in bytes, or else the machine's memory."""
    found = _limits(root, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(int(words[0]) for words in found)])


def _limits(root: Path, controller: str, v2: list[str], v1: list[str]) -> Iterator[list[str]]:
    """The words in those files, at each level that has a limit."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = "sys/fs/cgroup", v2
        elif controller in controllers.split(","):
            mount, files = f"sys/fs/cgroup/{controller}", v1
        else:
            continue
        # A container may be told its group's full path, yet have that group mounted as the root.
        path = PurePosixPath(group.lstrip("/"))
        for level in (path, *path.parents):
            words = " ".join(_text(root / mount / level / name) for name in files).split()
            if words and words[0].isdecimal():  # No limit is "max" or -1.
                yield words


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
