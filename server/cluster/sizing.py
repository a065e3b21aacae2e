"""Decides what size of replica suits a cluster."""

from dataclasses import dataclass

from ...geometry import InputError
from ..settings import Settings

_USUAL_CPUS = 4


@dataclass(frozen=True)
class Sizing:
    """What one replica takes, and how many there may be."""

    cpus: int
    gpus: int
    fit: int  # on the cluster's nodes as they are now
    least: int
    most: int

    @classmethod
    def of(cls, settings: Settings, nodes: list[dict[str, float]]) -> "Sizing":
        """`nodes` has each node's resources."""
        if settings.device not in ("auto", "cpu", "cuda"):
            raise InputError(
                "bad_parameter", f"with --ray, device is auto, cpu or cuda; not {settings.device!r}"
            )
        with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
        gpus = int(settings.device == "cuda" or (settings.device == "auto" and bool(with_gpus)))
        if gpus:
            nodes = with_gpus
        # A node's CPUs must go round all its GPUs.
        shares = [int(node.get("CPU", 0) // (node["GPU"] if gpus else 1)) for node in nodes]
        cpus = settings.ray_cpus or min([_USUAL_CPUS, *filter(None, shares)])
        room = [int(node.get("CPU", 0) // cpus) for node in nodes]
        if gpus:
            room = [min(count, int(node["GPU"])) for count, node in zip(room, nodes, strict=True)]
        least = settings.ray_min_replicas
        most = settings.ray_max_replicas or max(least, sum(room))
        if least > most:
            raise InputError("bad_parameter", "--ray-min-replicas is above --ray-max-replicas")
        return cls(cpus, gpus, sum(room), least, most)
