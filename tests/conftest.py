from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


def shared(name):
    """A path among the public data beside the checkout; skips the test where it is absent."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"needs the public data in ../shared/{name}")
    return path


@pytest.fixture(scope="session", autouse=True)
def _own_data_folder(tmp_path_factory):
    """No server that a test starts, by any means, may touch the user's own jobs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.delenv("POINTSERVE_DATA_DIR", raising=False)
        yield


@pytest.fixture
def open3d():
    from pointserve.geometry.open3d_geometry import import_open3d

    try:
        return import_open3d()
    except ImportError as error:
        pytest.skip(str(error))
