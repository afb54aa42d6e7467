import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.core.pool.forecast import SHRINK_EVERY, Demand, Size, resize
from hack.bench import demand, simulation
from hack.bench.sizing import Trial


def steady(rate, seconds):
    claims = Demand()
    for number in range(1, int(rate * seconds) + 1):
        claims = claims.claimed(number / rate)
    return claims


def wanted(claims, *, low=0, high=1000, waiting=0, refill=2):
    return resize(Size(0, 0), low, high, claims, waiting, refill, claims.at).pods


def decline(size, claims, seconds, low=0):
    """The size at each second after the last claim."""
    sizes = []
    for second in range(seconds):
        size = resize(size, low, 1000, claims, 0, 2, claims.at + second)
        sizes.append(size.pods)
    return sizes


@pytest.mark.parametrize("rate", [0.5, 5, 50])
@pytest.mark.parametrize("refill", [1, 10])
def test_the_pool_covers_the_claims_of_one_refill_time_with_a_margin(rate, refill):
    claims = rate * refill
    assert claims + 2 * claims**0.5 < wanted(steady(rate, 100), refill=refill) < claims + 4 * claims**0.5 + 1


def test_it_follows_a_rise_within_seconds():
    assert wanted(steady(10, 4)) >= 0.8 * wanted(steady(10, 100))


@pytest.mark.parametrize(("refill", "most"), [(2, 2), (30, 7)])
def test_one_call_keeps_a_pod_warm_but_starts_few(refill, most):
    assert 1 <= wanted(Demand().claimed(0), refill=refill) <= most


def test_each_waiting_call_adds_a_pod():
    claims = steady(2, 100)
    assert wanted(claims, waiting=7) == wanted(claims) + 7


@pytest.mark.parametrize("low", [0, 3])
def test_it_shrinks_in_steps_down_to_its_least_size(low):
    claims = steady(20, 100)
    sizes = decline(Size(wanted(claims), claims.at), claims, 180, low)
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[10] > sizes[0] / 2
    assert sizes[-1] == low
    steps = [second for second in range(1, 180) if sizes[second] < sizes[second - 1]]
    assert all(later - earlier >= SHRINK_EVERY for earlier, later in itertools.pairwise(steps))


def test_a_new_leader_that_has_seen_no_demand_does_not_empty_the_pool_at_once():
    assert decline(Size(40, 0), Demand(), 6) == [40, 40, 40, 40, 40, 30]


@settings(derandomize=True, deadline=None)
@given(
    pods=st.integers(0, 500),
    bounds=st.tuples(st.integers(0, 200), st.integers(1, 200)).map(sorted),
    rates=st.tuples(st.floats(0, 1000), st.floats(0, 1000)),
    waiting=st.integers(0, 500),
    refill=st.floats(0, 600),
    now=st.floats(0, 1e6),
)
def test_it_keeps_its_bounds_and_asking_again_changes_nothing(pods, bounds, rates, waiting, refill, now):
    arguments = (*bounds, Demand(*rates), waiting, refill, now)
    size = resize(Size(pods, 0), *arguments)
    assert max(bounds[0], min(waiting, bounds[1])) <= size.pods <= bounds[1]
    assert resize(size, *arguments).pods == size.pods


@pytest.mark.parametrize("name", demand.VARYING)
def test_far_fewer_calls_wait_than_with_a_fixed_pool_of_as_many_idle_pods(name):
    load = demand.VARYING[name]
    trial = Trial.simulate(load.calls(4, seed=1000), 4 * load.period, refill=2, seed=1000)
    assert trial.sized.idle <= trial.fixed.idle
    assert 0 < 3 * trial.sized.waited <= trial.fixed.waited


def test_the_simulation_agrees_with_queueing_theory():
    """Erlang's delay formula: 4 calls a second, 2 s a refill and 10 pods leave 41% waiting and 2 pods idle.

    That is for refill times as random as the calls. With nearly even ones, slightly fewer wait.
    """
    calls = demand.Load(lambda place: 1, peak=4).calls(20, seed=0)
    outcome = simulation.simulate(calls, 20 * 240, refill=2, seed=0, fixed=10)
    assert outcome.waited / outcome.calls == pytest.approx(0.39, abs=0.04)
    assert outcome.idle == pytest.approx(2, abs=0.2)
