"""The operator's ceilings, and what namespaces share."""

import contextlib
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from controller.core import dispatch
from controller.core.events import pool as pool_events
from controller.core.events import spec as spec_events
from controller.core.function.places import Places
from controller.core.pool.nudges import Nudges
from controller.core.pool.state import Need
from controller.problem import Blocked
from controller.records import Key
from tests.unit.core.world import ENVIRONMENT, World


@pytest.mark.parametrize("fields", [{"poolsize": 200}, {"min_size": 200}, {"min_size": 50, "max_size": 200}])
def test_nothing_that_an_environment_says_passes_the_pool_size_limit(fields):
    world = World(replace(ENVIRONMENT, **fields), pool_size_limit=5)
    assert len(world.fill_pool()) == 5
    assert "--pool-size-limit is 5" in world.pool.limited.message


@pytest.mark.parametrize("limit", [1, 3])
def test_a_pool_at_its_limit_still_replaces_outdated_pods(limit):
    world = World(replace(ENVIRONMENT, poolsize=3), pool_size_limit=limit)
    world.fill_pool(), world.store(), world.call(), world.end_load(), world.rotate_secret()
    world.fill_pool()
    assert world.pool.wanted == limit
    world.pass_time(0.2)
    assert [load.need for load in world.loads] == [Need.REPLACEMENT]


def test_a_namespace_loads_no_more_than_its_limit_says_so_and_goes_on_when_a_pod_has_gone():
    world = World(replace(ENVIRONMENT, poolsize=3), namespace_pod_limit=4)
    world.store(timeout=1000)
    other = world.store(replace(world.functions["uid"], key=Key("ns", "other"), uid="other"))
    wanted = []
    for _ in range(4):
        world.fill_pool()
        wanted.append(world.pool.wanted)
        world.call(), world.end_load()
    world.add_pod(), world.fill_pool()  # as its ReplicaSet does before it is scaled down
    assert (wanted, world.pool.wanted) == ([3, 3, 2, 1], 0)
    for (refusal,) in (world.call("other"), world.call()):  # a cold function, and a busy one
        assert (refusal.status, refusal.cause) == (429, "pod-limit") and "all 4 pods" in str(refusal)

    world.remove(next(iter(world.asked)))
    world.settle()
    assert not world.call("other") and other.loading


def test_the_pools_of_a_namespace_share_its_limit_evenly_and_another_namespace_has_its_own():
    world = World(replace(ENVIRONMENT, poolsize=100), namespace_pod_limit=9)
    for key, size in ((Key("ns", "large"), 50), (Key("ns", "small"), 1), (Key("another", "python"), 9)):
        world.apply(spec_events.environment_seen, replace(ENVIRONMENT, key=key, poolsize=size))
    for _ in range(2):
        sizes = [world.apply(pool_events.resize, pool, None) for pool in world.state.pools.values()]
    assert sizes == [4, 4, 1, 9]


def test_namespaces_take_turns_at_background_loads_however_many_pools_or_urgent_needs_one_has(monkeypatch):
    def pool(namespace, need):
        queues = {each: [None] * (each is need) for each in Need}
        return SimpleNamespace(
            key=Key(namespace, ""),
            background_at=0,
            has_pod_for_background=True,
            no_room=lambda need: None,
            touch=bool,
            queues=queues,
        )

    state, turns = World().state, Counter()
    state.pools = {Key("greedy", str(number)): pool("greedy", Need.REPLACEMENT) for number in range(20)}
    state.pools[Key("modest", "python")] = pool("modest", Need.HEADROOM)
    monkeypatch.setattr(dispatch, "_take_turn", lambda state, pool, *_: turns.update([pool.key.namespace]))
    for now in range(1, 41):
        dispatch.background_load(state, now)
    assert turns == {"greedy": 20, "modest": 20}


def test_no_function_and_no_namespace_gets_all_the_places_for_waiting():
    def fill(namespace, functions):
        count = 0
        for number in range(1000):
            with contextlib.suppress(Blocked):
                held.enter_context(places.take(namespace, Key(namespace, str(number % functions))))
                count += 1
        return count

    places = Places(lambda: 400)
    for _ in range(2):
        with contextlib.ExitStack() as held:
            assert [fill("a", 1000), fill("b", 1), fill("c", 1000)] == [300, 50, 38]


def nudge_times(pools, seconds, urgent=False):
    nudges, times = Nudges(), []
    for tick in range(10 * seconds):
        keys = (Key("ns", str(number)) for number in range(pools))
        times += [(tick / 10, key) for key in keys if not nudges.delay(key, tick / 10, urgent=urgent)]
    return times


@pytest.mark.parametrize("urgent", [False, True])
def test_forty_refused_pools_are_nudged_once_a_second_between_them_and_each_gets_its_turn(urgent):
    times = nudge_times(40, 100, urgent)
    assert len(times) <= 100 and len({key for _, key in times[:40]}) == 40


def test_one_refused_pool_backs_off_unless_callers_wait():
    assert (len(nudge_times(1, 300)), len(nudge_times(1, 300, urgent=True))) == (14, 100)


def test_turns_that_are_booked_for_other_changes_come_out_of_the_budget_of_nudges():
    nudges = Nudges()
    assert [nudges.book(100) for _ in range(3)] == [100, 101, 102]
    assert nudges.delay(ENVIRONMENT.key, 100, urgent=True) == 3
