"""The record of one job."""

import hashlib
import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

State = Literal["queued", "running", "done", "failed", "cancelled"]
UNFINISHED: tuple[State, ...] = ("queued", "running")
INSPECT = "inspect"
TASKS = ("classification", "segmentation", INSPECT)
ID_PATTERN = "[0-9a-f]{32}"


def new_id() -> str:
    return secrets.token_hex(16)


def owner_mark(job_id: str, identity: str) -> str:
    """What is stored of a job's owner. It differs from job to job, and gives no key away."""
    return hashlib.sha256(f"{job_id}:{identity}".encode()).hexdigest()


@dataclass(frozen=True)
class Job:
    """A row of the store. Times are seconds since 1970.

    Attributes:
        weights: the checksum of the model's version: the one served at first, then the one used.
        options: the query, as it was sent.
        name, size: of the uploaded file. The name is only a hint of its format.
        room: the bytes that it counts for against the cap.
        queued: its place in the queue.
        step: the part of the work that it was last in; empty while it waits.
        deaths: the step that it was in at each death of the server.
        suspect: whether the server has died while it ran. It then runs alone.
        outcome: what its reply says of the result or the failure.
    """

    id: str
    owner: str
    model: str | None
    weights: str | None
    task: str
    output: str
    options: dict[str, str]
    name: str = ""
    size: int = 0
    room: int = 0
    state: State = "queued"
    created: float = 0
    queued: float = 0
    started: float | None = None
    finished: float | None = None
    expires: float | None = None
    step: str = ""
    deaths: list[str] = field(default_factory=list)
    suspect: bool = False
    outcome: dict[str, Any] = field(default_factory=dict)

    def belongs_to(self, identity: str) -> bool:
        return secrets.compare_digest(self.owner, owner_mark(self.id, identity))
