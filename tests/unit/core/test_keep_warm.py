"""The budget of pods that stay, or are loaded ahead, for idle functions."""

import gzip
from dataclasses import replace

import pytest

from controller.causes import Cause
from controller.core.pool.state import Need
from controller.records import Key
from controller.settings import Settings
from controller.telemetry import status, usage
from controller.telemetry.recorder import History
from hack.bench import traces
from hack.bench.virtual_leader import VirtualLeader
from shared.errors import UserError
from tests.unit.core.test_probation import answer, start_call
from tests.unit.core.world import FUNCTION, QUOTA, World


def with_functions(names, **settings):
    world = World(**settings)
    for name in names:
        world.store(replace(FUNCTION, key=Key("ns", name), uid=name))
    return world


def wait(world, seconds):
    for _ in range(seconds // 5):
        world.fill_pool(), world.pass_time(5)
        while world.loads:
            world.end_load()
        world.settle()


def warm(world):
    return "".join(name for name, function in world.state.functions.items() if function.serving)


def call_with_a_load_of(world, name, seconds):
    world.fill_pool()
    outcomes = world.call(name)
    world.now += seconds
    world.end_load()
    world.untap(outcomes[0], name)


@pytest.mark.parametrize(("budget", "kept"), [(0, ""), (1, "b"), (2, "bc"), (9, "abc")])
def test_the_functions_that_are_slowest_to_load_keep_a_pod(budget, kept):
    world = with_functions("abc", keep_warm=budget)
    for name, seconds in zip("abc", (0.1, 4, 1), strict=True):
        call_with_a_load_of(world, name, seconds)
    wait(world, 600)
    assert warm(world) == kept
    assert len(world.asked) == 3


def test_a_function_keeps_one_pod_however_many_it_had():
    world = with_functions("a", keep_warm=5)
    for address in [start_call(world, "a") for _ in range(3)]:
        world.untap(address, "a")
    wait(world, 200)
    assert world.state.functions["a"].pod_count == 1


def test_regular_callers_share_one_pod_of_the_budget_and_none_waits():
    leader = VirtualLeader(Settings(keep_warm=1), 3)
    for turn in range(30):
        if turn == 9:  # each has shown its rhythm twice
            cold_starts = leader.loads[Need.CALLERS]
        leader.run_until(400 * turn)
        leader.call(turn % 3)
    assert (leader.loads[Need.CALLERS], leader.most_kept) == (cold_starts, 1)
    assert leader.loads[Need.KEEP_WARM] >= 20


def test_with_function_services_taps_show_the_rhythm():
    world = with_functions("a", keep_warm=1, function_services=True)
    world.untap(address := start_call(world, "a"), "a")
    for _ in range(3):
        wait(world, 300)
        assert world.tap(address, "a")
    rhythm = world.state.functions["a"].rhythm
    assert (rhythm.saved, rhythm.long_pause) == (3, 300)


def test_without_a_budget_it_counts_what_one_would_have_saved_and_advises_a_timeout():
    world = with_functions("a")
    for _ in range(4):
        answer(world, "a"), wait(world, 280)
        assert not warm(world)
    function = world.state.functions["a"]
    assert function.rhythm.saved == 3
    assert usage.of(function, History(4, waited_for_load=4), world.now)["remedy"] == "idletimeout: 300"


@pytest.mark.parametrize(("namespace", "saved"), [("", (3, 6)), ("ns", (3, 6)), ("other", (0, 0))])
def test_the_status_adds_up_what_a_budget_would_have_saved_in_a_namespace(namespace, saved):
    world = with_functions("a")
    for _ in range(4):
        call_with_a_load_of(world, "a", 2), wait(world, 280)
    told = status._keep_warm(world.state, namespace)
    assert (told["savedColdStarts"], told["savedSeconds"]) == saved


def test_a_saving_counts_although_a_sweep_falls_within_the_load():
    world = with_functions("a")
    for _ in range(4):
        world.fill_pool()
        outcomes = world.call("a")
        world.pass_time(6), world.end_load()
        world.untap(outcomes[0], "a"), wait(world, 280)
    assert world.state.functions["a"].rhythm.saved == 3


def test_a_load_ahead_that_fails_leaves_proven_code_in_good_standing_and_is_not_repeated():
    world = with_functions("a", keep_warm=1)
    for _ in range(3):
        answer(world, "a"), wait(world, 400)
    function = world.state.functions["a"]

    def lose_the_pod_and_wait_for_a_load():
        answer(world, "a"), wait(world, 200)
        for item in list(function.serving):
            world.ask_eviction(item.pod.observed.uid)
        while not world.loads:
            assert world.now < function.last_used + 400
            world.fill_pool(), world.pass_time(5)

    lose_the_pod_and_wait_for_a_load()
    world.end_load(status=422)
    loads = len(world.asked)
    wait(world, 300)
    assert (function.target.problem, len(world.asked)) == (None, loads)
    lose_the_pod_and_wait_for_a_load()  # after its next call


def test_a_caller_takes_its_room_in_a_full_namespace():
    world = with_functions("ab", keep_warm=1, namespace_pod_limit=3)
    answer(world, "a"), wait(world, 200)
    assert warm(world) == "a"
    assert all(isinstance(start_call(world, "b"), str) for _ in range(3))
    assert warm(world) == "b"


def test_it_leaves_the_pools_their_share_of_a_ceiling():
    world = with_functions("abcd", keep_warm=9, namespace_pod_limit=4)
    for name in "abcd":
        answer(world, name)
    wait(world, 200)
    assert len(warm(world)) == 3 and len(world.pool.ready) == 1


def test_it_gives_way_when_a_quota_refuses_the_pools_pods():
    world = with_functions("abcd", keep_warm=9)
    for name in "abcd":
        answer(world, name)
    wait(world, 200)
    world.pool.problem = QUOTA
    for left in (2, 1, 0):
        world.pass_time(5)
        assert len(warm(world)) == left


def test_such_a_pod_holds_up_no_drain_and_keeps_no_old_secret():
    world = with_functions("ab", keep_warm=2)
    for name in "ab":
        answer(world, name)
    wait(world, 200)
    (pod,) = (item.pod.observed.uid for item in world.state.functions["a"].serving)
    world.ask_eviction(pod)
    assert world.ask_eviction(pod) == "" and not world.pool.queues[Need.DEPARTURE]
    world.rotate_secret(), wait(world, 20)
    assert (warm(world), len(world.asked)) == ("", 2)  # no call is likely, so nothing is loaded again


def test_a_function_that_is_called_just_in_time_displaces_nobody():
    world = with_functions("ab", keep_warm=1)
    call_with_a_load_of(world, "a", 1), wait(world, 200)
    call_with_a_load_of(world, "b", 9)
    for _ in range(3):
        wait(world, 115), answer(world, "b")
    assert warm(world) == "ab"


@pytest.mark.parametrize(("has_fitted", "left"), [(True, ""), (False, "a")])
def test_it_makes_room_on_full_nodes_but_not_for_a_pool_that_no_node_suits(has_fitted, left):
    world = with_functions("a", keep_warm=1)
    answer(world, "a"), wait(world, 200)
    world.pool.problem = replace(QUOTA, cause=Cause.SCHEDULING)
    world.pool.working = world.pool.working if has_fitted else None
    world.pass_time(5)
    assert warm(world) == left


def test_no_namespace_takes_all_of_it():
    world = with_functions("abcde", keep_warm=4)
    for name in "abcd":
        call_with_a_load_of(world, name, 5)
    call_with_a_load_of(world, "e", 0.1)
    other = world.state.functions["e"]
    other.pool = replace(other.pool, namespace=world.state.namespaces["other"])
    wait(world, 200)
    assert len(warm(world)) == 4 and "e" in warm(world)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("header", ["HashFunction,minute_1,minute_2,minute_3", "\ufeffTrigger,1,2,3"])
def test_a_trace_is_read_in_each_of_its_forms(tmp_path, pack, header):
    (file := tmp_path / "trace").write_bytes(pack(f"{header}\r\na,1,0,900\r\nb,0,0,0\r\n\r\n".encode()))
    trace = traces.read(file)
    assert ([[at // 60 for at in calls] for calls in trace.calls], trace.seconds) == ([[0, 2, 2]], 180)


@pytest.mark.parametrize(
    ("text", "cause"), [("", "cannot read"), ("a;1\n", "no columns"), ("1\nx\n", "row 2")]
)
def test_a_file_that_is_no_trace_is_named(tmp_path, text, cause):
    (file := tmp_path / "trace").write_text(text)
    with pytest.raises(UserError, match=cause):
        traces.read(file)
