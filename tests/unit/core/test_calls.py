"""When a function counts as failing."""

import math

from controller.telemetry import last_error
from tests.unit.core.test_probation import answer, run
from tests.unit.core.world import World


def fails(world):
    return last_error.callers_fail(world.state.functions["uid"], world.now)


def called(calls, errors, since=None):
    world = World()
    world.store(), answer(world), run(world)
    world.count_calls(calls, errors, since=since)
    return world


def test_it_takes_three_errors_and_half_of_the_recent_calls():
    assert [fails(called(*counts)) for counts in ((2, 2), (3, 3), (20, 9), (20, 10))] == [
        False,
        True,
        False,
        True,
    ]


def test_good_calls_end_it_and_so_does_time():
    mended, quiet = called(1000, 1000), called(5, 5)
    mended.count_calls(11, 0)
    quiet.now += 601
    assert not fails(mended) and not fails(quiet)


def test_errors_that_are_read_just_after_a_fix_are_not_the_fixs():
    world = called(5, 5)
    read_at = world.now
    world.store(entrypoint="fixed"), run(world, 2)
    world.count_calls(5, 5, since=read_at)
    assert not fails(world)
    world.now += 2
    world.count_calls(5, 5)
    assert fails(world)


def test_what_a_router_counted_before_this_term_is_left_out():
    assert called(500, 500, since=-math.inf).state.functions["uid"].calls.routed.calls == 0
