"""Which archive goes into which idle pod, and which pod a load then takes."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

from controller import clock
from controller.core.pool import staging
from controller.leader.fetchers import Reply
from controller.leader.pod.stager import Stager
from controller.records import Package
from tests.unit.core.world import ENVIRONMENT, PACKAGE, World
from tests.unit.virtual_time import on_virtual_time, start


def pool_of(size):
    world = World(replace(ENVIRONMENT, poolsize=size))
    world.fill_pool()
    return world


def wanted(digest, active_at=0, cold=True):
    return staging.Candidate(Package(PACKAGE, digest=digest), cold, active_at)


def stage(world, *candidates):
    """Until there is no more to do. Gives the downloads."""
    downloads = []
    while choice := staging.next_staging(
        staging.stageable(world.pool, world.now), staging.ranked(candidates), world.now
    ):
        pod, package = choice
        pod.occupancy.staged, pod.occupancy.staged_at = package.digest, world.now
        downloads.append(package.digest)
        assert len(downloads) <= len(world.pool.ready)
    return downloads


def test_cold_functions_come_first_and_the_most_recently_active_among_them():
    candidates = wanted("old", 1), wanted("warm", 9, cold=False), wanted("recent", 5), wanted("recent", 0)
    assert stage(pool_of(2), *candidates) == ["recent", "old"]
    assert stage(pool_of(5), *candidates) == ["recent", "old", "warm", "recent", "old"]


def test_a_new_archive_takes_the_place_of_a_second_copy_at_once():
    world = pool_of(2)
    stage(world, wanted("a"))
    assert stage(world, wanted("a"), wanted("b")) == ["b"]


def test_a_ranking_that_keeps_changing_costs_each_pod_two_downloads_a_minute():
    world, downloads = pool_of(3), []
    for second in range(600):
        world.now += 1
        downloads += stage(world, *(wanted(f"{second}-{number}") for number in range(9)))
    assert len(downloads) == 3 * 2 * 10


def test_a_load_takes_the_pod_with_its_archive_and_else_spares_the_staged_ones():
    world = pool_of(3)
    other, own, empty = world.pool.ready
    other.occupancy.staged, other.occupancy.staged_at = "another function's", world.now
    own.occupancy.staged, own.occupancy.staged_at = world.code, world.now
    world.store()
    for _ in range(3):
        world.call()
    assert [load.specialization.pod for load in world.loads] == [own, empty, other]


@on_virtual_time
async def test_a_pod_with_a_full_disk_is_left_out_and_the_others_are_staged():
    world, asked = pool_of(3), []
    bad, *good = world.pool.ready
    spec = world.store().spec

    async def post(pod, *_):
        asked.append(pod)
        return Reply(507 if pod is bad else 200, "")

    caches = SimpleNamespace(
        functions=SimpleNamespace(items={spec.key: spec}),
        packages=SimpleNamespace(
            items={spec.package: SimpleNamespace(immutable=True, digest="d", archive={}, key=PACKAGE)}
        ),
        catalog=SimpleNamespace(resolve=lambda _: None),
    )
    fetchers = SimpleNamespace(addressee=lambda pod: None, send=post)
    start(Stager(replace(world.context, caches=caches, fetchers=fetchers, clock=clock.now), list).run())
    await asyncio.sleep(20)
    assert asked == [bad, *good]
    assert [pod.occupancy.staged for pod in world.pool.ready] == ["", "d", "d"]


def test_a_shared_pod_keeps_old_code_while_a_request_may_run_in_it():
    world = World(replace(ENVIRONMENT, shared=True, version=3))
    world.fill_pool()
    world.store(requests_per_pod=10, timeout=300)
    world.call()
    pod = world.loads[0].specialization.pod
    world.end_load()
    (old,) = pod.occupancy.code_in_use(world.now)
    world.rotate_secret()
    world.pass_time(2)
    world.end_load()
    world.settle()
    (new,) = (item.record for item in pod.specializations)
    assert new.revision != old.revision
    assert pod.occupancy.code_in_use(world.now + 300) == [new, old]
    assert pod.occupancy.code_in_use(world.now + 310) == [new]
