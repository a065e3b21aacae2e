"""What an operator can set. `pointserve serve --help` describes each field."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    models: Sequence[str] = ()
    models_dir: Path | None = None
    host: str = "127.0.0.1"
    port: int = 8000

    device: str = "auto"
    engine: str = "torchscript"
    precision: str = "fp32"
    workers: int | None = None
    batch_points: int | None = None

    max_bytes: int = 256 << 20
    max_points: int = 5_000_000
    max_requests: int = 256
    max_buffered_bytes: int = 1 << 30
    max_buffered_points: int = 20_000_000

    client_timeout: float = 30
    request_timeout: float = 120
    shutdown_timeout: float = 120

    log_format: str = "auto"
    log_level: str = "info"
