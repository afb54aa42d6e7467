"""Pods that are loaded with no call: provisioned ones and headroom. And the resources of one function."""

from collections import deque
from dataclasses import replace

import pytest

from controller.core.function import ignored, status
from controller.core.function.schedule import Plan
from controller.core.pod import resizing
from controller.core.pod.state import RefusedResize
from controller.records import Function
from controller.records.provisioning import Provisioning
from controller.records.resources import Resources
from hack import manifests
from tests.unit.core.world import ENVIRONMENT, FUNCTION, World

MIB = 2**20


def run(world, seconds, status=200):
    """Pods come at once, and loads end at once."""
    for _ in range(seconds):
        world.fill_pool()
        world.pass_time(1)
        while world.loads:
            world.end_load(status=status)
    world.settle()


def provisioned(target, **spec):
    world = World()
    function = world.store(provisioning=Provisioning(target), **spec)
    function.plan = Plan(target, target)
    return world, function


def test_provisioned_pods_are_loaded_with_no_call_stay_and_are_replaced_when_lost():
    world, function = provisioned(3, idle_timeout=0)
    assert status.provisioned(function, world.now).reason == "ProvisionedWarming"
    run(world, 300)
    found = status.provisioned(function, world.now)
    assert (found.status, found.reason, found.ready, world.asked.total()) == (
        "True",
        "ProvisionedSatisfied",
        3,
        3,
    )
    world.remove(next(iter(function.serving)).pod.observed.uid)
    run(world, 3)
    assert (len(function.serving), world.asked.total()) == (3, 4)


def test_steady_cold_starts_neither_starve_provisioning_nor_wait_for_it():
    world = World(replace(ENVIRONMENT, poolsize=3))
    world.fill_pool()
    world.store(replace(FUNCTION, uid="ordinary"), once_only=True)
    function, starting = world.store(provisioning=Provisioning(30)), deque([[], []])
    for second in range(90):
        function.plan = Plan(30, 30) if second >= 30 else Plan()
        for pod in starting.popleft():  # each is ready after 2 s
            world.change(pod.uid, ready=True)
        world.settle()
        world.call("ordinary")
        assert world.loads
        world.untap(world.end_load(), "ordinary")
        world.pass_time(1)
        while world.loads:
            world.end_load()
        starting.append(world.fill_pool(ready=False))
    assert len(function.serving) == 30


def test_they_stay_warm_through_a_rotation_and_a_change_of_target_reloads_none():
    world, function = provisioned(3, idle_timeout=0)
    run(world, 100)
    world.rotate_secret()
    for _ in range(10):
        run(world, 1)
        assert status.provisioned_pods(function) == 3
    before = set(function.serving)
    assert len(before) == 3 and not function.outdated
    for target in (5, 3):
        world.store(provisioning=Provisioning(target)).plan = Plan(target, target)
        run(world, 60)
        assert len(function.serving) == target
    assert world.asked.total() == 8


def test_code_that_does_not_load_spends_pods_at_the_pace_of_the_back_off():
    world, function = provisioned(20)
    run(world, 600, status=422)
    assert world.asked.total() == 9 and "it broke" in status.provisioned(function, world.now).message


@pytest.mark.parametrize("loads_first", [True, False])
def test_so_does_code_that_crashes_its_runtime(loads_first):
    world, function = provisioned(1)
    for _ in range(600):
        world.fill_pool()
        world.pass_time(1)
        for load in list(world.loads):
            if loads_first:
                world.end_load(load)
            world.change(load.specialization.pod.observed.uid, restarts=1)
            world.settle()
            world.loads.clear()
    assert world.asked.total() == 9 and "crashed" in status.ready(function, world.now).message


def test_provisioned_pods_of_a_once_only_function_serve_until_they_are_replaced():
    world, function = provisioned(3, once_only=True)
    run(world, 5)
    world.rotate_secret()
    for _ in range(5):
        assert status.provisioned_pods(function) == 3
        run(world, 1)
    assert not function.outdated


def test_absurd_limits_stop_nothing():
    world, function = provisioned(5, requests_per_pod=parse(requestsPerPod=2**63 - 1).requests_per_pod)
    run(world, 2)
    for _ in range(4):
        world.fill_pool()
        world.pass_time(1)
    assert len(function.loading) == 4


def test_each_call_of_a_once_only_function_finds_a_provisioned_pod():
    world, _ = provisioned(1, once_only=True)
    addresses = set()
    for _ in range(3):
        run(world, 3)
        addresses.update(world.call())
    assert len(addresses) == 3


def test_a_target_above_the_concurrency_is_named():
    world, function = provisioned(5, concurrency=2)
    run(world, 20)
    assert len(function.serving) == 2
    assert ignored.of(function.spec, function, world.catalog) == [
        "a provisioned target of 5 is cut to 2 by its concurrency"
    ]


def test_a_rising_load_meets_headroom_which_goes_when_the_function_falls_idle():
    world = World()
    function = world.store(headroom=3, requests_per_pod=2, idle_timeout=100)
    run(world, 10)
    assert not function.serving
    addresses = world.call()
    for _ in range(9):
        run(world, 4)
        (address,) = world.call()
        addresses.append(address)
    run(world, 4)
    assert len(function.serving) == 7  # for 10 leases and 3 more
    for address in addresses:
        world.untap(address)
    run(world, 110)
    assert not function.serving


def test_with_the_data_plane_headroom_stays_out_of_the_service_until_a_router_asks_for_capacity():
    world = World(function_services=True)
    world.store(headroom=1)
    world.fill_pool()
    first = world.call()
    run(world, 60)
    world.lead()

    def published():
        return {f"{pod.ip}:8888": bool(pod.served) for pod in world.pods.values() if pod.loaded}

    assert sorted(published().values()) == [False, True] and published()[first[0]]
    (second,) = world.call(fresh=True)
    run(world, 5)
    assert second != first[0] and published()[second] and sorted(published().values()) == [False, True, True]


def parse(annotation=None, **spec):
    annotations = {"warmpool/provisioned": annotation} if annotation else {}
    return Function.parse(manifests.function("f", "n", "e", annotations=annotations, **spec))


WINDOW = {"name": "w", "start": "0 8 * * *", "duration": "1h", "target": 4}


def test_the_annotation_means_what_the_field_does():
    text = '{"target": 2, "windows": [{"name": "w", "start": "0 8 * * *", "duration": "1h", "target": 4}]}'
    assert (
        parse(text).provisioning
        == parse(provisionedConcurrency={"target": 2, "windows": [WINDOW]}).provisioning
    )
    assert parse(" 3 ").provisioning == Provisioning(3)


@pytest.mark.parametrize(
    ("function", "problem", "peak"),
    [
        (parse("three"), "it is neither a number of pods nor JSON", None),
        (parse(provisionedConcurrency=3), "spec.provisionedConcurrency must be an object", None),
        (parse(resources={"limits": "1Gi"}), "spec.resources.limits must be an object", None),
        (parse("-1"), "must be an object", None),
        (parse('{"taget": 3}'), "it has no field 'taget'", None),
        (parse("3", provisionedConcurrency={"target": 2}), "spec.provisionedConcurrency is set too", 2),
        (parse(provisionedConcurrency={"target": "2"}), "target must be an integer", None),
        (parse(provisionedConcurrency={"target": 1, "windows": [WINDOW] * 33}), "more than 32 windows", None),
        *(
            (
                parse(
                    provisionedConcurrency={"target": 1, "windows": [WINDOW, {**WINDOW, "target": 9, **bad}]}
                ),
                problem,
                4,
            )
            for bad, problem in (
                ({"start": "daily"}, "window 'w' is ignored: 'daily' is not a cron schedule"),
                ({"start": "TZ=CET+1 @daily"}, "'CET+1' is not a known time zone"),
                ({"duration": "60"}, "needs a unit"),
                ({"duration": "an hour"}, "is not a positive duration"),
            )
        ),
        (
            parse(resources={"limits": {"memory": "1GB"}}),
            "spec.resources.limits.memory is ignored: '1GB'",
            None,
        ),
        (parse(resources={"limits": {"nvidia.com/gpu": 1}}), "only cpu and memory can change", None),
    ],
)
def test_bad_input_is_named_and_the_rest_applies(function, problem, peak):
    assert not function.error and len(function.ignored) == 1 and problem in function.ignored[0]
    assert (function.provisioning and function.provisioning.peak) == peak


@pytest.mark.parametrize(
    ("own", "while_loading", "afterwards"),
    [
        ({}, (100, 2000, 64, 128), (100, 500, 64, 128)),
        ({"limits": {"cpu": 1, "memory": "32Mi"}}, (100, 2000, 64, 128), (100, 1000, 32, 32)),
        ({"limits": {"cpu": "4", "memory": "1Gi"}}, (100, 4000, 64, 1024), (100, 4000, 64, 1024)),
        ({"requests": {"memory": "256Mi", "cpu": "0"}}, (100, 2000, 256, 256), (100, 500, 256, 256)),
    ],
)
def test_a_pod_loads_under_the_higher_cpu_limit_and_gets_only_more_memory_ahead(
    own, while_loading, afterwards
):
    world = World(function_resources=True, load_cpu_limit=2000)
    world.fill_pool()
    world.store(resources=parse(resources=own).resources)
    world.call()
    pod, original = world.loads[0].specialization.pod, Resources(100, 500, 64 * MIB, 128 * MIB)
    pod.observed = replace(pod.observed, resources=original, original_resources=original)
    for expected in (while_loading, afterwards):
        wanted = resizing.wanted(world.settings, pod)
        assert wanted == (*expected[:2], expected[2] * MIB, expected[3] * MIB) or (
            wanted is None and pod.observed.resources == (*expected[:2], expected[2] * MIB, expected[3] * MIB)
        )
        pod.observed = replace(pod.observed, resources=wanted or pod.observed.resources)
        if world.loads:
            world.end_load()


@pytest.mark.parametrize(("limit", "warnings"), [("64Mi", 1), ("128Mi", 0)])
def test_a_lower_memory_limit_than_the_pod_began_with_is_named(limit, warnings):
    world = World(function_resources=True)
    world.fill_pool()
    function = world.store(resources=parse(resources={"limits": {"memory": limit}}).resources)
    world.call()
    pod = world.loads[0].specialization.pod
    pod.observed = replace(pod.observed, original_resources=Resources(memory_limit=128 * MIB))
    assert sum("JVM" in text for text in ignored.of(function.spec, function, world.catalog)) == warnings


def test_the_higher_cpu_limit_ends_although_the_functions_own_resources_are_refused():
    world = World(function_resources=True, load_cpu_limit=2000)
    world.fill_pool()
    world.store(resources=parse(resources={"limits": {"memory": "1Gi"}}).resources)
    world.call()
    pod, original = world.loads[0].specialization.pod, Resources(100, 500, 64 * MIB, 128 * MIB)
    world.end_load()
    boosted = original._replace(cpu_limit=2000)
    pod.observed = replace(pod.observed, resources=boosted, original_resources=original)
    pod.refused_resize = RefusedResize("exceeded quota", 0)
    assert resizing.wanted(world.settings, pod) == original
