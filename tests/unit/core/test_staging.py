"""Which archive goes into which idle pod, and which pod a load then takes."""

from dataclasses import replace

from controller.core import staging
from controller.records import Package
from tests.unit.core.world import ENVIRONMENT, PACKAGE, World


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
        staging.stageable(world.pool), staging.ranked(candidates), world.now
    ):
        pod, package = choice
        pod.begin_staging(package.digest, world.now)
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
    other.begin_staging("another function's", world.now)
    own.begin_staging(world.code, world.now)
    world.store()
    for _ in range(3):
        world.call()
    assert [load.specialization.pod for load in world.loads] == [own, empty, other]
