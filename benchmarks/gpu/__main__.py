"""Runs every test that needs a GPU, then the GPU benchmarks. pointserve need not be installed."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TESTS = ("-m", "pytest", "-m", "gpu", "-q", "tests/ops", "tests/gpu")
TRAINING = ("-m", "pytest", "-m", "gpu", "-q", "tests/training", "tests/models")
RACES = ("-m", "benchmarks.gpu.races")


def checkout_environment(folder: Path) -> dict[str, str]:
    """An environment in which `pointserve` is this checkout, and every kernel compiles afresh."""
    (folder / "pointserve").symlink_to(ROOT)
    paths = filter(None, (str(folder), os.environ.get("PYTHONPATH")))
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "POINTSERVE_CACHE_DIR": str(folder / "cache"),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.epilog = (
        "--works NAME... and --sizes POINTS... narrow the benchmarks; --compiled adds a peer."
    )
    parser.add_argument("--only", choices=["tests", "training", "benchmarks"])
    args, race_options = parser.parse_known_args()
    steps = {"tests": TESTS, "benchmarks": (*RACES, *race_options)}
    if find_spec("laspy") and find_spec("trimesh"):
        steps["training"] = TRAINING
    else:
        print("The training tests are left out: they need requirements-dev.txt installed.")
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        environment = checkout_environment(Path(folder))

        def python(*arguments: str) -> int:
            return subprocess.call([sys.executable, *arguments], cwd=ROOT, env=environment)

        if python(*RACES, *race_options, "--describe"):  # Else every test would only skip.
            return 1
        failed = [name for name in steps if args.only in (None, name) and python(*steps[name])]
    outcome = f"The {' and the '.join(failed)} failed" if failed else "Done"
    print(f"\n{outcome} in {time.monotonic() - start:.0f} s")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
