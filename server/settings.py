"""What an operator can set. `pointserve serve --help` describes each field."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    models: Sequence[str] = ()
    models_dir: Path | None = None
    models_poll: float = 2
    host: str = "127.0.0.1"
    port: int = 8000
    root_path: str = ""

    api_keys_file: Path | None = None
    allow_keyless: bool = False
    allowed_hosts: Sequence[str] = ()
    cors_origins: Sequence[str] = ()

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
    max_memory: int | None = None

    client_timeout: float = 30
    request_timeout: float = 120
    keep_alive: float = 75  # Proxies keep an idle connection for a minute, and must close first.
    shutdown_delay: float = 0
    shutdown_timeout: float = 120

    data_dir: Path | None = None
    max_job_bytes: int = 4 << 30
    max_job_points: int = 60_000_000
    max_job_disk: int = 32 << 30
    max_jobs: int = 1000
    job_workers: int = 1
    job_retention: float = 24 * 3600
    job_deaths: int = 5

    ray: str | None = None
    ray_cpus: int | None = None
    ray_min_replicas: int = 1
    ray_max_replicas: int | None = None

    log_format: str = "auto"
    log_level: str = "info"
