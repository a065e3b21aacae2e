"""Room by bytes, points and memory, and time by what requests have cost."""

import asyncio
import gzip
import random
from contextlib import suppress

import pytest

from pointserve.geometry import Limits, read
from pointserve.server.admission import Admission
from pointserve.server.backlog import Backlog
from pointserve.server.lanes import LARGE, SMALL
from pointserve.server.problems import Problem
from pointserve.server.settings import Settings
from tests.geometry.makers import make_las
from tests.server.harness import cloud_ply

MIB = 1 << 20
LIMITS = Limits(256 * MIB, 5_000_000)


def admission_with(memory=float("inf"), **settings):
    admission = Admission(Settings(**settings))
    admission.max_memory = memory
    return admission


def holding(admission, size, **how):
    place = admission.admit(LIMITS, **how)
    place.expect(size)
    return place


def refusal(attempt):
    with pytest.raises(Problem) as caught:
        attempt()
    return caught.value


def test_points_are_guessed_from_the_size_and_corrected_by_the_read():
    admission = admission_with(max_buffered_points=300_000)
    first = holding(admission, 12 * 200_000)
    assert "points" in refusal(lambda: holding(admission, 12 * 200_000)).detail
    holding(admission, MIB).release()  # A small file is not shut out.
    first.settle(read(cloud_ply(1000)))
    holding(admission, 12 * 200_000)
    assert admission.points == 201_000


@pytest.mark.parametrize("packing", ["gzip", "laz"])
def test_a_file_that_unpacks_takes_its_room_as_it_is_read(packing):
    if packing == "laz":
        data = make_las(count=20_000, compressed=True)
    else:
        data = gzip.compress(cloud_ply(0).replace(b"vertex 0", b"vertex 20000") + bytes(240_000))
    alone = holding(roomy := admission_with(), len(data))
    at_first = roomy.memory
    read(data, limits=alone.limits)
    assert (roomy.points, roomy.bytes > len(data)) == (max(20_000, len(data) // 12), True)

    crowded = admission_with(memory=1000 * MIB)
    place = holding(crowded, len(data))
    crowded.max_memory, crowded.memory = 1000 * MIB, 1000 * MIB
    assert refusal(lambda: read(data, limits=place.limits)).code == "overloaded"
    assert place.memory == at_first

    tiny = admission_with(memory=roomy.memory // 2)
    assert refusal(lambda: read(data, limits=holding(tiny, len(data)).limits)).code == "too_large"


def test_a_guess_alone_never_refuses_a_file_for_good_and_leaves_room_for_small_ones():
    admission = admission_with(memory=200 * MIB)
    holding(admission, 50 * MIB)  # As bare points it would need far more than there is.
    assert refusal(lambda: holding(admission, 2 * MIB)).code == "overloaded"
    holding(admission, 100_000)
    assert refusal(lambda: holding(admission, 100 * MIB)).code == "too_large"


def test_a_job_waits_for_memory_and_takes_no_requests_place():
    async def scenario():
        admission = admission_with(memory=200 * MIB, max_requests=1)
        request = holding(admission, 50 * MIB)
        job = asyncio.create_task(admission.admit(LIMITS, background=True).wait(5 * MIB))
        await asyncio.sleep(0)
        assert not job.done()
        request.release()
        await job
        assert (admission.requests, admission.bytes, admission.memory > 5 * MIB) == (0, 0, True)

    asyncio.run(scenario())


def test_a_waiting_job_holds_back_large_requests_only_if_they_are_in_its_way():
    admission = admission_with(memory=200 * MIB)
    request, job = holding(admission, 8 * MIB), admission.admit(LIMITS, background=True)
    refusal(lambda: job.expect(12 * MIB))
    assert "a job" in refusal(lambda: holding(admission, 2 * MIB)).detail
    holding(admission, 1000).release()
    request.release()
    job.expect(12 * MIB)
    refusal(lambda: holding(admission, 12 * MIB, background=True))
    holding(admission, 2 * MIB)


@pytest.mark.parametrize("size", [MIB, 2 * MIB])
def test_a_stream_of_requests_cannot_keep_a_job_waiting(size):
    admission = admission_with(memory=200 * MIB)
    stream = [holding(admission, size) for _ in range(4)]
    job = admission.admit(LIMITS, background=True)
    for _ in range(20):
        with suppress(Problem):
            job.expect(20 * MIB)
            break
        with suppress(Problem):
            stream.append(holding(admission, size))
        stream.pop(0).release()
    assert job.memory
    holding(admission, 1000)


def test_what_a_pass_needs_beyond_the_networks_part_counts_as_its_files():
    admission = admission_with(memory=200 * MIB)
    admission.network_memory = 50 * MIB
    first, second = holding(admission, 1000), holding(admission, 1000)
    before = admission.memory
    first.expect_pass(50 * MIB)
    assert admission.memory == before
    first.expect_pass(150 * MIB)
    assert admission.memory == before + 100 * MIB
    assert refusal(lambda: second.expect_pass(150 * MIB)).code == "overloaded"
    assert refusal(lambda: second.expect_pass(250 * MIB)).code == "too_large"


def test_no_order_of_events_passes_the_memory_limit_or_leaks_room():
    dice, admission, places = random.Random(0), admission_with(memory=500 * MIB), []
    for _ in range(3000):
        with suppress(Problem):
            if len(places) < 20:
                places.append(admission.admit(LIMITS, background=dice.random() < 0.2))
            place, amount = dice.choice(places), int(2 ** dice.uniform(8, 22))
            match dice.randrange(4):
                case 0:
                    place.expect(8 * amount)
                case 1:
                    place.limits.check(size=amount, points=amount, faces=amount // 2)
                case 2:
                    place.release()  # It may go on being read, by a thread that cannot be stopped.
                case 3:
                    places.remove(place)
                    place.release()
        assert admission.memory <= 500 * MIB
    for place in places:
        place.release()
    assert (admission.requests, admission.bytes, admission.points, admission.memory) == (0,) * 4


def test_a_queue_too_long_for_the_deadline_is_refused_in_its_own_lane_only():
    backlog = Backlog(deadline=100)
    assert backlog.expected("scan", 10**7) == 0
    backlog.learn("scan", 10**7, 30)
    assert [backlog.expected("scan", size) for size in (10**3, 10**7, 10**8)] == [0, 30, 30]
    backlog.join(LARGE, 30, beside_jobs=False)
    assert refusal(lambda: backlog.join(LARGE, 30, beside_jobs=True)).retry_after == 15
    backlog.join(LARGE, 30, beside_jobs=False)
    assert refusal(lambda: backlog.join(LARGE, 30, beside_jobs=False)).code == "overloaded"
    for _ in range(100):
        backlog.join(SMALL, 0.01, beside_jobs=True)
    for _ in range(2):
        backlog.leave(LARGE, 30)
    backlog.join(LARGE, 1000, beside_jobs=True)  # Alone it is tried, whatever it may cost.
