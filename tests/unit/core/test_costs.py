"""When the demand that a fixed pool has seen would suit another size."""

from dataclasses import replace

from controller.telemetry import costs
from tests.unit.core.world import ENVIRONMENT, World


def after_a_burst(calls, **environment):
    world = World(replace(ENVIRONMENT, **environment))
    world.store(timeout=10**6), world.fill_pool()
    for _ in range(calls):
        world.call()
    while world.state.functions["uid"].waiters:
        world.pass_time(2), world.fill_pool(), world.end_load()
    return world


def suggested(world, after=0):
    suggestion = costs.suggestion(world.pool, world.now + after)
    return suggestion and suggestion.size


def test_a_burst_counts_from_when_its_calls_came_however_long_they_waited_and_is_forgotten_in_a_day():
    world = after_a_burst(9, poolsize=2)
    assert [suggested(world, hours * 3600) for hours in (0, 23, 26)] == [9, 9, 1]


def test_a_smaller_size_is_suggested_only_after_an_hour_and_only_if_it_saves_half():
    assert [suggested(after_a_burst(2, poolsize=10), after) for after in (0, 3600)] == [None, 2]
    assert suggested(after_a_burst(7, poolsize=10), 3600) is None


def test_a_pool_that_sizes_itself_gets_no_suggestion():
    assert suggested(after_a_burst(9, poolsize=2, max_size=2)) is None
