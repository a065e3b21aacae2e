"""Imports Ray, with its usage reporting off."""

import os
from importlib import import_module
from typing import Any

from ...models.device import DeviceError

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# By name, so that types check alike with the extra and without it.
try:
    ray: Any = import_module("ray")
    serve: Any = import_module("ray.serve")
except ImportError as error:
    raise DeviceError(
        f"--ray needs the ray extra: pip install '.[ray]' in pointserve's folder ({error})"
    ) from None
