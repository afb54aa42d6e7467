"""Nodes that leave or go silent, evictions, where a function's pods are, and calls over a failover."""

from dataclasses import replace

import pytest

from controller.causes import RetireReason
from controller.core.events import node as node_events
from controller.core.pool.state import Need
from controller.records import Key, Node, SocketEvent
from controller.settings import Settings
from tests.unit.core.test_rollouts import answer, reasons, start_load
from tests.unit.core.world import ENVIRONMENT, FUNCTION, QUOTA, World


def on_node(node="a", poolsize=1, **spec):
    """A world whose function has one pod, on that node, with its UID and address. Idle pods are on `b`."""
    world = World(replace(ENVIRONMENT, poolsize=poolsize))
    world.store(**spec)
    pod = world.add_pod(node=node)
    world.settle(), world.call()
    world.untap(address := world.end_load())
    world.fill_pool(node="b")
    return world, pod.uid, address


def replace_it(world):
    start_load(world)
    new = world.end_load()
    world.settle()
    return new


def report_socket(world, pod, reason):
    world.socket_event(pod, SocketEvent(Key("ns", pod), pod, reason, next(world.serial)))


@pytest.mark.parametrize(
    ("spec", "ready", "taints"),
    [
        ({"unschedulable": True}, "True", {Node.CORDON}),
        ({}, "Unknown", {Node.NOT_READY}),
        (
            {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]},
            "True",
            {"karpenter.sh/disrupted"},
        ),
        ({"taints": [{"key": "karpenter.sh/disrupted", "effect": "PreferNoSchedule"}]}, "True", set()),
        ({"taints": [{"key": "gpu", "effect": "NoSchedule"}]}, "True", set()),
    ],
)
def test_what_says_that_a_node_is_leaving(spec, ready, taints):
    raw = {
        "metadata": {"name": "a"},
        "spec": spec,
        "status": {"conditions": [{"type": "Ready", "status": ready}]},
    }
    node = Node.parse(Settings().departure_taints, raw)
    world, pod, _ = on_node()
    world.apply(node_events.seen, node)
    assert node.taints == taints and bool(world.state.pods[pod].outdated) == bool(taints)


def test_an_eviction_waits_for_the_replacement_and_then_for_the_last_call():
    world, pod, old = on_node(timeout=3600)
    assert world.call() == [old] and world.ask_eviction(pod) == "its replacement is not ready"
    new = replace_it(world)
    world.pass_time(3000), world.tap(new), world.settle()
    assert world.ask_eviction(pod) == "its calls have not ended" and pod in world.pods
    world.untap(old)
    assert not world.ask_eviction(pod) and world.retirements[pod][0] is RetireReason.EVICTED


def test_a_pod_that_cannot_be_replaced_holds_its_eviction_for_half_a_minute_and_for_earlier_calls():
    world, pod, address = on_node(retain_pods=1, requests_per_pod=2, timeout=3600)
    world.call(caller="early"), world.ask_eviction(pod), world.diagnose(QUOTA)
    world.pass_time(31), world.call(caller="late")
    assert world.ask_eviction(pod) == "its calls have not ended"
    world.untap(address, caller="early")
    assert not world.ask_eviction(pod)
    assert answer(world) == address  # for the review may have been forged


def test_a_cordon_ends_no_websocket_and_its_time_starts_at_the_first_eviction():
    world, pod, _ = on_node(retain_pods=1, concurrency=1)
    report_socket(world, pod, SocketEvent.OPENED), world.cordon("a")
    replace_it(world)
    for _ in range(2):
        world.pass_time(7200), world.settle(), world.lead(), world.settle()
    assert world.ask_eviction(pod) and not reasons(world)
    world.pass_time(86400)  # that drain was given up
    for seconds in (200, 200, 199, 1):
        assert world.ask_eviction(pod)
        world.pass_time(seconds), world.settle()
    assert not world.ask_eviction(pod) and pod in world.pods


def test_a_moved_pod_with_a_websocket_does_not_keep_an_old_secret_for_good():
    world, pod, _ = on_node(retain_pods=1)
    report_socket(world, pod, SocketEvent.OPENED), world.cordon("a")
    replace_it(world), world.rotate_secret()
    world.pass_time(1), world.pass_time(600), world.settle()
    assert pod not in world.pods


def test_an_idle_pod_that_is_to_be_evicted_serves_until_the_pool_has_another():
    world = World()
    world.store()
    (pod,) = world.fill_pool()
    assert world.ask_eviction(pod.uid) and list(world.pool.ready) == [world.state.pods[pod.uid]]
    world.fill_pool(), world.update_pool(lambda: None), world.settle()
    assert pod.uid not in world.pods and len(world.pool.ready) == 1


def test_steady_cold_starts_do_not_starve_a_departure():
    world, *_ = on_node(poolsize=2, retain_pods=1)
    world.cordon("a")
    for number in range(3):
        world.store(replace(FUNCTION, key=Key("ns", f"cold-{number}"), uid=f"cold-{number}"))
        world.call(f"cold-{number}"), world.add_pod(node="b"), world.settle(), world.pass_time(0.2)
    assert Need.DEPARTURE in [load.need for load in world.loads]


def test_a_silent_pod_is_not_lent_and_its_calls_fill_no_limit():
    world, pod, old = on_node(concurrency=1)
    world.call(), world.silence("a")
    waiting = world.call()
    assert [world.end_load()] == waiting != [old]
    world.settle()
    assert reasons(world) == [RetireReason.SILENT] and pod in world.pods  # its call may be running after all


def test_a_load_on_a_silent_node_moves_and_blames_nobody():
    world = World(replace(ENVIRONMENT, poolsize=4))
    function = world.store(concurrency=3)
    world.fill_pool(node="a")
    waiting = [world.call() for _ in range(3)]
    world.silence("a")
    world.loads.clear()
    world.fill_pool(node="b"), world.fill_pool(node="b")
    assert {load.specialization.pod.observed.node for load in world.loads} == {"b"}
    assert [[world.end_load()] for _ in range(3)] == waiting and not function.target.failures


def test_a_pool_refills_past_a_silent_node_and_takes_its_pods_back_when_it_answers():
    world = World(replace(ENVIRONMENT, poolsize=2))
    there = world.fill_pool(node="a")
    world.silence("a")
    assert not world.pool.ready and len(world.fill_pool(node="a", ready=False)) == 2
    assert len(world.fill_pool(node="b")) == 2 == len(world.pool.ready)
    world.apply(node_events.heard, world.state.pods[there[0].uid])
    assert len(world.pool.ready) == 4 and world.resize() == 2


def test_a_functions_pods_go_to_different_zones_and_nodes():
    world = World(replace(ENVIRONMENT, poolsize=5))
    world.store()
    for name, zone in (("a1", "a"), ("a2", "a"), ("b1", "b")):
        world.apply(node_events.seen, Node(name, zone))
    for node in ("a1", "a1", "a2", "b1", "b1"):
        world.add_pod(node=node)
    world.settle()
    for _ in range(3):
        world.call()
    assert [load.specialization.pod.observed.node for load in world.loads] == ["a1", "b1", "a2"]


def test_retained_pods_that_ended_up_on_one_node_are_spread_again():
    world = World(replace(ENVIRONMENT, poolsize=2))
    function = world.store(retain_pods=2)
    world.fill_pool(node="a"), world.call(), world.call()
    for _ in range(2):
        world.untap(world.end_load())
    for _ in range(4):
        world.fill_pool(node="b"), world.pass_time(5)
        while world.loads:
            world.end_load()
    assert {item.pod.observed.node for item in function.serving} == {"a", "b"}
    assert reasons(world) == [RetireReason.CROWDED]


@pytest.mark.parametrize("clean", [True, False])
def test_a_call_that_outlives_its_leader_keeps_its_place(clean):
    world, _, address = on_node(concurrency=1, requests_per_pod=2)
    world.call()
    if clean:
        world.stop_cleanly()
    world.lead(census=False)
    first, second = world.call(), world.call()
    assert first == [address] * clean
    world.take_census(lambda pod: 1)
    assert (first, second) == ([address], [])
    world.untap(address)
    assert second == [address]


def test_a_pod_whose_calls_nobody_can_count_is_full_until_their_time_is_up():
    world, _, address = on_node(concurrency=1, timeout=10)
    world.lead(census=False)
    waiting = world.call()
    world.pass_time(14)
    assert not waiting
    world.pass_time(1)
    assert waiting == [address] and not reasons(world)


def test_a_stream_outlives_its_leader_and_a_cordon_but_not_the_deadline_of_an_eviction():
    world, pod, address = on_node(streaming=True, concurrency=1)
    world.call(), world.stop_cleanly(), world.lead()
    waiting = world.call()
    for _ in range(40):
        world.pass_time(30), world.tap(address), world.settle()
    assert not waiting
    for _ in range(20):
        assert world.ask_eviction(pod)
        world.pass_time(30), world.tap(address)
    assert not world.ask_eviction(pod)


def test_an_earlier_terms_untap_frees_no_place_for_longer_than_its_own_call():
    world, _, address = on_node(concurrency=1, requests_per_pod=2)
    world.call(), world.stop_cleanly(), world.lead(census=False)
    world.pass_time(50), world.call(), world.untap(address), world.pass_time(20)
    assert [world.call(), world.call()] == [[address], []]


def test_a_pod_that_cannot_be_loaded_again_outlasts_a_silence():
    world, pod, address = on_node(retain_pods=1)
    world.secret = None
    world.sync_all(), world.silence("a"), world.pass_time(5), world.settle()
    assert (waiting := world.call()) == []
    world.apply(node_events.heard, world.state.pods[pod])
    assert waiting == [address]


def test_a_silent_pod_leaves_its_room_in_the_namespace():
    world = World(namespace_pod_limit=1)
    world.store(), world.add_pod(node="a"), world.add_pod(node="b"), world.settle()
    world.call(), world.end_load(), world.silence("a")
    assert world.call() == [] and world.loads


def test_a_deleted_node_is_forgotten_with_its_last_pod():
    world, pod, _ = on_node()
    world.silence("a"), world.apply(node_events.removed, "a"), world.remove(pod), world.settle()
    assert "a" not in world.state.nodes


def test_a_pod_that_answers_again_serves_on_within_its_limit():
    world, pod, address = on_node(concurrency=1)
    world.call(), world.silence("a"), world.apply(node_events.heard, world.state.pods[pod])
    waiting = world.call()
    assert not waiting
    world.untap(address)
    assert waiting == [address] and not reasons(world)


def test_a_pool_that_shrinks_keeps_its_pods_on_a_silent_node_so_that_no_new_one_goes_there():
    world = World()
    silent = {world.add_pod(node="a").uid for _ in range(2)}
    world.settle(), world.silence("a")
    world.fill_pool(node="b"), world.add_pod(node="b"), world.settle()
    for _ in range(3):
        world.resize(), world.update_pool(lambda: None), world.settle()
    assert silent < world.pods.keys() and len(world.pods) == 3
    assert world.state.nodes["a"].silent


def test_a_pod_that_was_scheduled_just_before_the_cordon_leaves_too():
    world = World()
    pod = world.add_pod(ready=False).uid
    world.settle(), world.cordon("a")
    world.change(pod, node="a"), world.change(pod, ready=True), world.settle()
    assert world.state.pods[pod].outdated is RetireReason.CORDONED


def test_an_answer_from_the_address_of_a_deleted_pod_does_not_end_its_nodes_silence():
    world = World()
    gone, _ = (world.add_pod(node="a").uid for _ in range(2))
    world.settle(), world.silence("a")
    known = world.state.pods[gone]
    world.remove(gone), world.settle()
    world.apply(node_events.heard, known)
    assert world.state.nodes["a"].silent
