import pytest

from pointserve.geometry.formats import threads


@pytest.fixture
def in_parts(monkeypatch):
    """Call it with a number of threads, which then share even a small file."""

    def use(count, grain=150):
        monkeypatch.setattr(threads, "thread_budget", lambda: count)
        monkeypatch.setattr(threads, "_GRAIN_BYTES", grain)
        monkeypatch.setattr(threads, "_COPY_GRAINS", 1)

    return use
