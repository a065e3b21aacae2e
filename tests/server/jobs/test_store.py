"""The store by itself. Closing it while a job runs is, to the next start, the same as a kill."""

import random
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from pointserve.server.jobs import store as store_module
from pointserve.server.jobs.disk import Draft
from pointserve.server.jobs.job import Job, new_id, owner_mark
from pointserve.server.jobs.store import RECORD_BYTES, Policy, Store, room_for
from pointserve.server.jobs.table import FORMAT_VERSION, StoreError
from pointserve.server.problems import Problem

POLICY = Policy(cap=1 << 30, retention=100, deaths=3)


def submit(store, data=b"points"):
    id = new_id()
    with closing(Draft(store.disk, id, "input")) as upload:
        store.make_room(upload, len(data))
        upload.write(data)
        return store.add(Job(id, owner_mark(id, ""), "m", "w", "segmentation", "json", {}), upload)


def restarted(store):
    store.close()
    return Store(store.disk.folder.parent, store.policy)


def files(store):
    return sorted(path.name for path in store.disk.folder.glob("*.[ir]*"))


def result_of(store, id):
    with store.open_result(id) as file:
        return file.read()


def fill(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, POLICY)


def test_jobs_run_in_order_and_leave_only_their_results(store):
    first, second = submit(store), submit(store)
    assert [store.claim().id, store.claim().id, store.claim()] == [first.id, second.id, None]
    store.finish(first, b"labels", {})
    store.fail(second.id, "bad_row", "line 3 has \udcff")
    store = restarted(store)
    assert result_of(store, first.id) == b"labels"
    assert store.get(second.id).outcome["error"]["detail"] == "line 3 has \\udcff"
    assert files(store) == [f"{first.id}.result"]
    assert store.disk.used == 2 * RECORD_BYTES + len(b"labels")


def test_a_result_that_comes_after_a_cancel_is_dropped(store):
    job = submit(store)
    store.claim()
    assert store.delete(job.id).state == "cancelled"
    assert store.finish(job, b"labels", {}) is store.fail(job.id, "bad_row", "late") is None
    assert (store.get(job.id).state, files(store)) == ("cancelled", [])
    assert store.delete(job.id) is store.get(job.id) is None
    assert store.disk.used == 0


def test_a_start_clears_half_written_files_and_no_others(store):
    job = submit(store)
    for name in (f"{job.id}.result", f"{new_id()}.input", "notes.input"):
        (store.disk.folder / name).write_text("half")
    assert set(files(restarted(store))) == {f"{job.id}.input", "notes.input"}


def test_deaths_at_one_step_fail_a_job_and_let_the_others_go_first(store):
    killer, other = submit(store), submit(store)
    assert store.claim().id == killer.id
    store.note_step(killer.id, "read")
    store = restarted(store)
    assert store.claim().id == other.id
    assert store.claim() is None, "a suspect waits until it can run alone"
    store.finish(other, b"labels", {})
    for _ in range(POLICY.deaths - 1):
        assert store.claim().id == killer.id
        store.note_step(killer.id, "read")
        store = restarted(store)
    error = store.get(killer.id).outcome["error"]
    assert (error["code"], "died 3 times" in error["detail"]) == ("crashed", True)
    assert (store.claim(), files(store)) == (None, [f"{other.id}.result"])


def test_scattered_kills_and_orderly_stops_fail_nothing(store):
    job = submit(store)
    for step in [*range(10)] * (POLICY.deaths - 1):
        store.claim()
        store.note_step(job.id, f"infer {step}")
        store = restarted(store)
    for _ in range(2 * POLICY.deaths):
        store.note_step(store.claim().id, "read")
        store.release()
        assert store.claim() is None
        store = restarted(store)
        store.claim()  # and is killed while it waits for memory
        store = restarted(store)
    assert store.get(job.id).state == "queued"


def test_a_death_in_company_counts_against_nobody_and_parts_them(store):
    jobs = submit(store), submit(store)
    for _ in jobs:
        store.note_step(store.claim().id, "read")
    store = restarted(store)
    assert [store.get(job.id).deaths for job in jobs] == [[], []]
    assert (store.claim().id, store.claim()) == (jobs[0].id, None)


def test_finished_jobs_expire_at_the_stated_time_and_others_never(store, monkeypatch):
    job, waiting = submit(store), submit(store)
    store.claim()
    done = store.finish(job, b"labels", {})
    assert store.expire() == done.expires == done.finished + POLICY.retention
    store.policy = replace(POLICY, retention=1)
    store = restarted(store)
    monkeypatch.setattr(store_module, "time", lambda: done.expires - 0.01)
    assert store.expire() == store.get(job.id).expires == done.expires
    monkeypatch.setattr(store_module, "time", lambda: done.expires)
    assert store.get(job.id) is None
    assert (store.expire(), files(store)) == (None, [f"{waiting.id}.input"])


def test_the_cap_counts_uploads_in_flight_and_results(tmp_path):
    store = Store(tmp_path, replace(POLICY, cap=2 * room_for(1000)))
    job = submit(store, bytes(1000))
    with closing(Draft(store.disk, new_id(), "input")) as upload:
        store.make_room(upload, 1000)
        with pytest.raises(Problem, match="no room"):
            submit(store, b"x")
        store.claim()
        with pytest.raises(Problem, match="no room"):
            store.finish(job, bytes(1001), {})
        assert store.finish(job, bytes(1000), {}), "this much was set aside"
    assert files(store) == [f"{job.id}.result"]
    with pytest.raises(Problem, match="--max-job-disk"):
        submit(store, bytes(100_000))


def test_the_count_of_room_stays_true_through_any_history(store):
    rng, ids = random.Random(0), []
    for _ in range(150):
        action = rng.randrange(7)
        if action < 2 or not ids:
            ids.append(submit(store, bytes(rng.randrange(99))).id)
        elif action == 2:
            store.claim()
        elif action == 3 and (job := store.get(rng.choice(ids[-4:]))):
            store.finish(job, bytes(rng.randrange(99)), {})
        elif action == 4:
            store.delete(rng.choice(ids))
        elif action == 5 and (job := store.claim()):
            store.finish(job, bytes(rng.randrange(99)), {})
        elif action == 6:
            used, store = store.disk.used, restarted(store)
            assert store.disk.used <= used
        jobs = [job for job in map(store.get, ids) if job]
        assert store.disk.used == sum(job.room for job in jobs)
        assert store.counts.total() == len(jobs)
        assert len(files(store)) == sum(job.state not in ("failed", "cancelled") for job in jobs)


def test_on_a_full_disk_jobs_can_still_fail_be_deleted_and_be_recovered(small_disk):
    store = Store(small_disk, POLICY)
    first, second, *_ = (submit(store, bytes(10_000)) for _ in range(20))
    store.claim()
    fill(small_disk)
    with pytest.raises(Problem, match="disk is full"):
        store.finish(first, bytes(100_000), {})
    assert store.fail(first.id, "disk_full", "x" * 30_000).state == "failed"
    store.claim()
    store = restarted(store)
    fill(small_disk)
    with pytest.raises(Problem, match="disk is full"):
        submit(store)
    assert store.delete(second.id).state == "cancelled"
    (small_disk / "filler").unlink()
    assert submit(store).state == "queued"
    store.close()


def test_a_result_that_was_tampered_with_is_never_served(store):
    job = submit(store)
    store.finish(store.claim(), b"labels", {})
    store.disk.path(job.id, "result").write_bytes(b"lab")
    assert store.open_result(job.id) is None
    assert (store.get(job.id).state, files(store)) == ("failed", [])


def test_files_are_private(store):
    store.disk.folder.chmod(0o775)
    store = restarted(store)
    submit(store), submit(store)
    store.finish(store.claim(), b"labels", {})
    paths = [store.disk.folder, *store.disk.folder.iterdir()]
    assert len(paths) > 4
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}


def test_a_store_is_locked_to_one_server_even_before_its_first_change(store, tmp_path):
    store = restarted(store)
    with pytest.raises(StoreError, match="another server is using"):
        Store(tmp_path, POLICY)
    query = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('SELECT * FROM jobs')"
    other = [sys.executable, "-c", query, tmp_path / "jobs/jobs.sqlite"]
    assert "locked" in subprocess.run(other, capture_output=True, text=True).stderr
    assert submit(store).state == "queued"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f"PRAGMA user_version = {FORMAT_VERSION + 1}", "from a newer pointserve"),
        ("PRAGMA application_id = 0", "another program's"),
        (None, "cannot open"),
    ],
)
def test_a_store_that_is_not_understood_is_refused_and_left_alone(store, tmp_path, script, words):
    submit(store)
    store.close()
    path = tmp_path / "jobs/jobs.sqlite"
    if script:
        with closing(sqlite3.connect(path)) as database:
            database.execute(script)
    else:
        path.write_text("not a database" * 100)
    before = path.read_bytes(), files(store)
    with pytest.raises(StoreError, match=words):
        Store(tmp_path, POLICY)
    assert (path.read_bytes(), files(store)) == before


def test_a_store_of_version_1_opens(tmp_path):
    folder = tmp_path / "jobs"
    folder.mkdir()
    with closing(sqlite3.connect(folder / "jobs.sqlite")) as database:
        database.executescript(Path(__file__).with_name("version_1.sql").read_text())
    running, queued, done, failed, cancelled = (digit * 32 for digit in "12345")
    for name in (f"{running}.input", f"{queued}.input", f"{done}.result"):
        (folder / name).write_text("bytes")

    store = Store(tmp_path, POLICY)
    job = store.claim()
    assert (job.id, job.model, job.name, job.options["up"]) == (queued, "parts", "scan.xyz", "y")
    assert (job.belongs_to(""), job.belongs_to("another")) == (True, False)
    assert store.finish(job, b"labels", {}).state == "done"
    assert store.disk.path(store.claim().id, "input").read_text() == "bytes"
    assert result_of(store, done) == b"bytes"
    assert store.get(failed).outcome["error"]["code"] == "no_points"
    assert store.get(cancelled).state == "cancelled"
