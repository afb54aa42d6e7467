"""New code earns its place, the last good code comes back, and sick pods go."""

from dataclasses import replace

import pytest

from controller.core.events import call as call_events
from controller.core.events import health
from controller.core.events import node as node_events
from controller.core.events import spec as spec_events
from controller.core.function import problems, status
from controller.records import Key
from tests.unit.core.world import ENVIRONMENT, FUNCTION, SECRET, World


def run(world, seconds=1, status=200):
    """Pods come at once, and loads end at once."""
    for _ in range(seconds):
        world.fill_pool(), world.pass_time(1)
        while world.loads:
            world.end_load(status=status)
        world.settle()


def contents(world, address, uid="uid"):
    return world.contents[pod_at(world, address), uid]


def pod_at(world, address):
    return next(uid for uid, pod in world.pods.items() if address == f"{pod.ip}:8888")


def start_call(world, uid="uid"):
    world.fill_pool()
    outcomes = world.call(uid)
    while not outcomes:
        world.fill_pool(), world.end_load()
    return outcomes[0]


def answer(world, uid="uid"):
    """One whole call. Gives what its pod holds."""
    world.untap(address := start_call(world, uid), uid)
    return contents(world, address, uid)


def condition(world):
    found = status.serving(world.state.functions["uid"], world.now)
    return found.status, found.reason


def fail_over(world):
    function = world.state.functions["uid"]
    written = {"ready": status.ready(function, world.now), "serving": status.serving(function, world.now)}
    world.functions["uid"] = replace(world.functions["uid"], **written)
    world.lead(), world.settle()


def proven(environment=ENVIRONMENT, settings=None, **spec):
    world = World(environment, **settings or {})
    world.store(rollout="safe", entrypoint="good", idle_timeout=1000, **spec)
    answer(world), run(world, 61)
    assert condition(world) == ("True", "Proven")
    return world


def on_probation(**options):
    world = proven(**options)
    world.store(entrypoint="new")
    run(world, 2)
    assert condition(world) == ("Unknown", "Probation")
    return world


def crash(world):
    address = start_call(world)
    world.untap(address), world.crash(pod_at(world, address)), world.settle()


def hang(world):
    address = start_call(world)
    world.pass_time(world.functions["uid"].timeout), world.untap(address), world.settle()
    return address


def raise_errors(world):
    world.pass_time(1), world.count_calls(10, 9)


SIGNS = {"crashed": crash, "call-timeout": hang, "server-errors": raise_errors}


@pytest.mark.parametrize("services", [False, True])
def test_the_old_pod_stays_loaded_and_gets_no_call_until_the_new_code_is_proven(services):
    world = on_probation(settings={"function_services": services})
    old, new = (pod for pod in world.pods.values() if pod.loaded)
    assert (old.served, new.served) == ("", "true" * services)
    for _ in range(57):
        assert answer(world).entrypoint == "new" and not world.retirements
        run(world)
    run(world, 2)
    assert list(world.retirements) == [old.uid] and condition(world) == ("True", "Proven")


@pytest.mark.parametrize("cause", SIGNS)
def test_the_old_pod_serves_again_with_no_load_and_the_verdict_outlives_the_leader(cause):
    world = on_probation(concurrency=1)
    SIGNS[cause](world)
    assert world.rollbacks == [("uid", cause)]
    for _ in range(2):
        run(world, 400)
        assert answer(world).entrypoint == "good" and world.asked.total() == 2
        assert condition(world) == ("False", cause.title().replace("-", ""))
        fail_over(world)


def test_a_call_that_outlasts_the_probation_keeps_it_open():
    world = on_probation(timeout=300)
    hang(world)
    assert world.rollbacks == [("uid", "call-timeout")]


def test_so_does_one_whose_caller_gave_up_early():
    world = on_probation(timeout=300)
    item = next(reversed(world.state.functions["uid"].free))
    world.untap(start_call(world))
    for age in range(30, 301, 30):
        run(world, 30), world.apply(health.inspected, item, age)
    assert world.rollbacks == [("uid", "call-timeout")]


def test_after_calls_have_ended_well_it_takes_two_crashes():
    world = on_probation()
    answer(world), run(world, 5), crash(world), run(world, 2)
    assert answer(world).entrypoint == "new" and not world.rollbacks
    crash(world)
    assert answer(world).entrypoint == "good"


@pytest.mark.parametrize("trouble", ["killed", "evicted", "failover", "silent node", "dead router", "404s"])
def test_trouble_that_is_not_the_codes_does_not_count(trouble):
    world = on_probation(concurrency=1, timeout=10)
    pod = pod_at(world, address := start_call(world))
    if trouble == "silent node":
        world.fetchers_answer = False
        world.pass_time(10), world.untap(address)
        world.fetchers_answer = True
    elif trouble != "dead router":
        world.untap(address)
        act = {"killed": world.remove, "evicted": world.evict, "failover": lambda _: fail_over(world)}
        act.get(trouble, lambda _: world.count_calls(100, 0))(pod)
    run(world, 90)
    assert not world.rollbacks and condition(world) == ("True", "Proven")
    assert answer(world).entrypoint == "new"


def test_a_new_leader_keeps_the_old_pod_in_reserve():
    world = on_probation(concurrency=1)
    fail_over(world)
    assert answer(world).entrypoint == "new" and not world.retirements
    crash(world)
    assert answer(world).entrypoint == "good" and world.asked.total() == 2


def test_errors_do_not_count_if_the_last_good_code_had_them_too():
    world = proven()
    raise_errors(world)
    world.store(entrypoint="new"), run(world, 2), raise_errors(world)
    assert not world.rollbacks


def test_code_that_fails_its_check_gets_no_call_and_is_tried_again():
    world = proven()
    world.store(entrypoint="new")
    for _ in range(20):
        run(world, status="check")
        assert answer(world).entrypoint == "good"
    assert condition(world) == ("False", "CheckFailed") and world.asked.total() == 1 + 4
    run(world, 100)
    assert answer(world).entrypoint == "new" and condition(world) == ("True", "Proven")


@pytest.mark.parametrize("why", ["it failed", "its build failed"])
def test_the_last_good_code_gets_new_pods_with_the_secrets_of_today(why):
    world = proven()
    if why == "it failed":
        world.store(entrypoint="new"), run(world, 2), crash(world)
    else:
        world.build = "failed"
        world.rotate_secret()
    for pod in [uid for uid, pod in world.pods.items() if pod.loaded]:
        world.remove(pod)
    assert answer(world) == ("good", "code", world.secret)


def test_where_it_cannot_be_loaded_again_callers_hear_why_the_new_code_failed():
    world = on_probation()
    crash(world), fail_over(world)
    assert problems.dead_end(world.state.functions["uid"], world.now).cause == "crashed"


def test_any_edit_gives_failed_code_another_try():
    world = on_probation()
    raise_errors(world), world.store(retain_pods=1), run(world, 2)
    assert answer(world).entrypoint == "new"


def test_a_shared_pod_is_given_the_last_good_code_again():
    world = on_probation(environment=replace(ENVIRONMENT, shared=True))
    raise_errors(world)
    assert answer(world).entrypoint == "good"


def test_a_cold_immediate_function_is_tried_for_someone_who_waits():
    world = World()
    function = world.store()
    run(world, 5)
    assert condition(world) == ("Unknown", "NotLoaded")
    world.apply(spec_events.trial_asked, function), run(world, 2)
    assert condition(world) == ("True", "Loaded")


@pytest.mark.parametrize(("trial", "verdict"), [(200, "True"), (422, "False")])
def test_proven_code_whose_last_load_failed_long_ago_is_tried_for_someone_who_waits(trial, verdict):
    world = World()
    function = world.store()
    answer(world), run(world, 200)
    world.call(), run(world, 100, status=422)
    assert condition(world) == ("False", "LoadFailed")
    world.apply(spec_events.trial_asked, function)
    assert status.answer(function, world.now).status == "Unknown"
    run(world, status=trial)
    assert status.answer(function, world.now).status == verdict


@pytest.mark.parametrize("rollout", ["immediate", "safe"])
def test_after_a_hung_call_the_next_one_gets_another_pod(rollout):
    world = World()
    world.store(rollout=rollout, concurrency=1, timeout=5)
    assert hang(world) != start_call(world)
    assert [failure.cause for failure in world.crashes] == ["call-timeout"]


def test_a_stream_may_outlast_the_timeout():
    world = World()
    world.store(streaming=True, timeout=5)
    assert hang(world) == start_call(world)


@pytest.mark.parametrize("sign", [crash, hang])
def test_a_loop_of_crashes_or_timeouts_pauses_loads(sign):
    world, refused = World(), []
    world.store(timeout=1)
    for _ in range(33):
        run(world)
        if problem := problems.dead_end(world.state.functions["uid"], world.now):
            refused += world.call()
            assert refused[-1] is problem
        else:
            sign(world)
    assert world.asked.total() == 7 and len(refused) > 20


def test_a_crash_now_and_then_pauses_nothing():
    world = World()
    world.store()
    for _ in range(5):
        answer(world), run(world, 61), crash(world)
    assert not world.state.functions["uid"].target.problem


@pytest.mark.parametrize("when", ["loading", "after its load failed", "called"])
def test_in_a_shared_pod_a_crash_is_not_blamed_on_an_idle_neighbour(when):
    world = World(replace(ENVIRONMENT, shared=True))
    world.store(), world.store(replace(FUNCTION, key=Key("ns", "bad"), uid="bad"))
    answer(world), run(world, 20), world.call("bad")
    if when != "loading":
        world.end_load(status=200 if when == "called" else 422)
    world.crash(*world.asked), world.settle()
    assert [failure.uid for failure in world.crashes] == ["bad"]


def test_a_tag_that_has_moved_replaces_the_older_pods_but_not_at_every_load():
    world = World()
    function = world.store(timeout=10**6)
    for content in ("first", "second"):
        world.fill_pool(), world.call(), world.end_load(content=content)
    assert len(function.outdated) == 1
    fail_over(world)
    for number in range(20):
        world.fill_pool(), world.pass_time(1)
        while world.loads:
            world.end_load(content=f"never the same {number}")
    function = world.state.functions["uid"]
    assert not function.outdated and world.asked.total() <= 5
    assert len({record.content for pod in world.pods.values() for record in pod.loaded}) == 1


def test_under_safe_what_a_moved_tag_gives_is_on_probation():
    world = World()
    world.store(rollout="safe", timeout=10**6)
    world.fill_pool(), world.call(), world.untap(world.end_load(content="first")), run(world, 61)
    first = start_call(world)
    world.fill_pool(), world.call()
    second = world.end_load(content="second")
    world.crash(pod_at(world, second)), world.settle(), world.untap(first)
    assert world.rollbacks and start_call(world) == first


def test_a_deleted_secret_is_withdrawn_only_from_the_pods_that_hold_it():
    world = proven()
    function, other = world.state.functions["uid"], Key("ns", "other")
    world.apply(health.secret_withdrawn, function, other)
    assert function.serving
    world.apply(health.secret_withdrawn, function, SECRET)
    assert not function.serving


def test_a_pod_that_is_kept_for_its_log_goes_with_its_revision():
    world = World()
    world.store()
    crash(world), run(world, 10)
    assert any(pod.failure for pod in world.pods.values())
    world.rotate_secret(), world.settle()
    assert not any(pod.failure for pod in world.pods.values())


@pytest.mark.parametrize("sign", [crash, hang])
def test_one_callers_bad_input_does_not_shut_out_the_others(sign):
    world = World()
    world.store(timeout=5)
    for _ in range(10):
        answer(world), run(world, 3), answer(world), sign(world)
    assert not world.state.functions["uid"].target.problem


def test_a_call_that_a_router_admitted_by_itself_keeps_the_probation_open():
    world = on_probation(settings={"function_services": True})
    item = next(reversed(world.state.functions["uid"].free))
    world.apply(health.inspected, item, 0, awaited=True), run(world, 62)
    world.apply(health.inspected, item, 60)
    assert world.rollbacks == [("uid", "call-timeout")]


def test_errors_count_although_old_pods_are_left_and_callers_are_at_the_limit():
    world = proven(concurrency=2, timeout=1000, settings={"namespace_pod_limit": 2})
    for address in [start_call(world), start_call(world)]:
        world.untap(address)
    world.store(entrypoint="new"), world.fill_pool(), world.pass_time(1), world.end_load(), world.settle()
    start_call(world), start_call(world), world.pass_time(1)
    assert world.call()[0].status == 429 and world.state.functions["uid"].unreplaced
    world.count_calls(20, 19)
    assert world.rollbacks


def test_errors_are_forgiven_if_the_last_good_code_has_them_just_afterwards():
    world = on_probation()
    raise_errors(world), world.pass_time(1), world.count_calls(20, 20), run(world, 70)
    assert answer(world).entrypoint == "new" and condition(world) == ("True", "Proven")


def test_a_first_deploy_whose_errors_end_is_proven_after_all():
    world = World()
    world.store(rollout="safe"), answer(world), raise_errors(world)
    assert condition(world) == ("False", "ServerErrors")
    world.pass_time(1), world.count_calls(20, 0), run(world, 61)
    assert condition(world) == ("True", "Proven")


def test_once_only_code_that_crashes_is_rolled_back():
    world = on_probation(once_only=True)
    address = start_call(world)
    world.untap(address), world.settle(), world.crash(pod_at(world, address)), world.settle()
    assert answer(world).entrypoint == "good"


def test_in_a_shared_pod_a_neighbours_hung_call_does_not_count_but_our_own_crash_does():
    world = on_probation(environment=replace(ENVIRONMENT, shared=True))
    world.store(replace(FUNCTION, key=Key("ns", "other"), uid="other"))
    theirs, ours = start_call(world, "other"), start_call(world)
    world.pass_time(60), world.untap(theirs, "other"), world.untap(ours)
    assert [failure.uid for failure in world.crashes] == ["other"]

    world = on_probation(environment=replace(ENVIRONMENT, shared=True))
    world.store(replace(FUNCTION, key=Key("ns", "other"), uid="other"))
    answer(world, "other"), crash(world)
    assert world.rollbacks == [("uid", "crashed")]


def test_in_a_shared_pod_code_that_failed_its_check_is_not_tried_again():
    world = proven(replace(ENVIRONMENT, shared=True))
    world.store(entrypoint="new"), world.pass_time(1), world.end_load(status="check"), run(world, 100)
    assert answer(world).entrypoint == "good" and world.asked.total() == 3


def test_the_last_good_code_is_not_loaded_from_a_url_that_now_gives_other_code():
    world = World()
    function = world.store(rollout="safe", entrypoint="good", idle_timeout=1000)
    world.fill_pool(), world.call(), world.untap(world.end_load(content="good")), run(world, 61)
    world.store(entrypoint="new"), run(world, 2), crash(world)
    first = start_call(world)
    world.fill_pool()
    waiting = world.call()
    world.end_load(content="bad"), world.untap(first)
    assert waiting == [first] and not function.fallback


def test_the_last_good_literal_is_kept_although_the_cache_drops_it():
    world, literals = World(), {"code": "Z29vZA=="}
    world.literals = literals
    function = world.store(rollout="safe", idle_timeout=1000)
    answer(world), run(world, 61)
    world.code = "new"
    world.sync_all(), literals.clear(), world.rotate_secret()
    assert function.fallback.inputs.package.literal == "Z29vZA=="


@pytest.mark.parametrize("order", [list, reversed])
def test_a_new_leader_keeps_the_proven_pod_although_the_one_on_probation_is_outdated_too(order):
    world = World()
    world.store(rollout="safe", concurrency=1)
    world.fill_pool(), world.call()
    proven = world.loads[0].specialization.pod.observed.uid
    world.untap(world.end_load()), world.pass_time(61), world.rotate_secret()
    world.fill_pool(), world.pass_time(0.2), world.end_load(), world.settle()
    world.store(entrypoint="next")
    world.pods = dict(order(list(world.pods.items())))
    world.lead(), world.settle()
    assert proven not in world.retirements and len(world.state.functions["uid"].serving) == 2


def test_a_late_untap_does_not_cost_the_only_pod_of_the_last_good_code_but_a_hang_does():
    world = on_probation(timeout=2)
    fail_over(world), crash(world)
    address = start_call(world)
    world.now += 3
    world.untap(address)
    assert answer(world).entrypoint == "good"
    world.apply(health.inspected, world.state.functions["uid"].by_address[address], 2.0)
    assert world.retirements[pod_at(world, address)][0] == "timed-out"


@pytest.mark.parametrize("lost", [1, 2, 5])
@pytest.mark.parametrize("deployed", [on_probation, proven])
def test_lost_untaps_do_not_make_timeouts_of_the_next_calls_in_that_pod(deployed, lost):
    world = deployed(timeout=2, requests_per_pod=10)
    (address,) = {start_call(world) for _ in range(lost)}
    world.now += 3
    assert {start_call(world) for _ in range(lost)} == {address}
    for running in reversed(range(lost)):
        world.untap(address, still_running=False, calls_seen=running)
    assert (address in {item.address for item in world.state.functions["uid"].serving}) is (
        deployed is proven
    )
    world.pass_time(10)
    assert not world.rollbacks and world.state.functions["uid"].calls.timeouts == 0


@pytest.mark.parametrize(("still_running", "calls_seen"), [(True, 0), (False, 1), (False, None)])
def test_a_proven_pod_is_retired_for_a_late_untap_unless_one_was_surely_lost(still_running, calls_seen):
    world = proven(timeout=2, requests_per_pod=3)
    (address,) = {start_call(world) for _ in range(2)}
    world.now += 2
    world.untap(address, still_running=still_running, calls_seen=calls_seen)
    assert world.retirements[pod_at(world, address)][0] == "timed-out"


def test_a_lease_that_expires_does_not_cost_the_pod_in_reserve():
    world = proven(timeout=2)
    address = start_call(world)
    world.store(entrypoint="new")
    run(world, 20)
    assert [item.address for item in world.state.functions["uid"].serving if item.reserve] == [address]


def test_but_the_last_late_untap_is_one_even_if_the_runtime_has_closed_its_sockets():
    world = on_probation(timeout=2, requests_per_pod=3)
    (address,) = {start_call(world) for _ in range(3)}
    world.now += 2
    for _ in range(3):
        world.untap(address, still_running=False)
    assert world.rollbacks and world.state.functions["uid"].calls.timeouts == 1


def test_probation_waits_for_that_last_one():
    world = on_probation(requests_per_pod=3)
    address = start_call(world)
    run(world, 10), start_call(world), run(world, 50)
    for _ in range(2):
        assert not world.rollbacks
        world.untap(address, still_running=False), run(world, 10)
    assert world.rollbacks


def test_however_long_after_its_end_that_comes():
    world = on_probation(requests_per_pod=10)
    run(world, 10)
    for _ in range(6):
        address = start_call(world)
        run(world, 10)
    for _ in range(6):
        assert not world.rollbacks
        world.untap(address, still_running=False), run(world, 10)
    assert world.rollbacks


def test_which_may_come_before_the_fetcher_has_answered():
    world = on_probation(timeout=2, requests_per_pod=3)
    (address,) = {start_call(world) for _ in range(2)}
    world.now += 2
    world.apply(call_events.release, "uid", address, "")
    world.untap(address, still_running=False)
    assert world.rollbacks


@pytest.mark.parametrize("deployed", [on_probation, proven])
def test_a_timeout_counts_at_once_if_the_fetcher_sees_a_call_for_each_other_lease(deployed):
    world = deployed(timeout=2, requests_per_pod=3)
    (address,) = {start_call(world) for _ in range(2)}
    world.now += 2
    world.untap(address, still_running=False, calls_seen=1)
    assert world.state.functions["uid"].calls.timeouts == 1


@pytest.mark.parametrize(("seconds_before", "is_blamed"), [(0, False), (10, True)])
def test_a_call_that_was_slow_while_its_node_faltered_blames_nobody(seconds_before, is_blamed):
    world = on_probation(timeout=2)
    for node in world.state.nodes.values():
        world.apply(node_events.missed, node)
    world.now += seconds_before
    address = start_call(world)
    world.now += 4
    world.untap(address, still_running=False)
    assert bool(world.rollbacks) is is_blamed


@pytest.mark.parametrize("still_running", [False, True])
def test_without_its_lease_a_leader_blames_new_code_only_if_the_fetcher_sees_the_call(still_running):
    """It may have been frozen, or have a successor."""
    world = on_probation(timeout=2)
    address = start_call(world)
    world.now, world.claiming = world.now + 3, False
    world.untap(address, still_running=still_running)
    assert bool(world.rollbacks) is still_running


@pytest.mark.parametrize("still_running", [False, True])
def test_after_a_crash_a_late_untap_blames_new_code_only_if_the_fetcher_sees_its_call(still_running):
    """The last leader may have taken the first untap, and lent the pod for the call that this one ends."""
    world = on_probation(timeout=2)
    fail_over(world)
    address = start_call(world)
    world.now += 3
    world.untap(address, still_running=still_running)
    assert world.retirements[pod_at(world, address)][0] == "timed-out"
    assert bool(world.rollbacks) is still_running
