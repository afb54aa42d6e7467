"""A pod in a mesh is handed out once other sidecars have had time to hear of it, or the mesh is blamed."""

from dataclasses import replace

import pytest

from controller.causes import Cause
from controller.core.pod.reach import Reach
from tests.unit.core.world import World


@pytest.mark.parametrize(("ours_took", "wait"), [(0.25, 2), (4, 4), (60, 10)])
def test_other_sidecars_get_as_long_again_as_ours_took(ours_took, wait):
    reach = Reach()
    reach.service_made(100)
    assert reach.answered(100 + ours_took) == wait
    assert reach.answered(101 + ours_took) == wait - 1
    assert reach.answered(100 + ours_took + wait) == 0


def test_a_failure_while_it_settles_starts_the_wait_again():
    reach = Reach()
    reach.service_made(0)
    reach.answered(1)
    reach.failed("status 503", 3)
    assert reach.answered(4) == 4


def test_a_new_leader_does_not_wait_for_an_old_service():
    assert Reach().answered(0) == 0


def test_the_mesh_is_blamed_after_20_s_and_until_the_pod_answers():
    reach = Reach()
    for now in (0, 19):
        reach.failed("status 503", now)
        assert reach.problem is None
    reach.failed("status 503", 20)
    assert reach.problem.cause is Cause.MESH and "status 503" in reach.problem.message
    reach.answered(21)
    assert reach.problem is None


def test_callers_are_told_at_once_when_all_of_a_pools_pods_are_out_of_reach():
    world = World()
    world.store()
    world.add_pod()
    world.add_pod()
    world.deliver()
    world.deliver()
    outcomes = world.call()
    for pod in world.state.pods.values():
        assert not outcomes
        for now in (0, 20):
            pod.holding.reach.failed("status 503", now)
        world.diagnose(None)
        assert world.pool.problem.cause is Cause.MESH
    assert [(refusal.status, refusal.cause) for refusal in outcomes] == [(503, Cause.MESH)]


@pytest.mark.parametrize("in_mesh", [False, True])
def test_a_successor_asks_a_pods_fetcher_at_the_host_that_it_was_loaded_by(in_mesh):
    world = World(enable_istio=in_mesh)
    world.store(), world.fill_pool(), world.call(), world.end_load(), world.pass_time(1), world.settle()
    (stored,) = (pod for pod in world.pods.values() if pod.loaded)
    host = f"{stored.service.name}.{stored.service.namespace}" if in_mesh else stored.ip
    record = replace(stored.loaded[0], address=f"{host}:8888")
    world.pods[stored.uid] = replace(stored, loaded=(record,))
    world.lead()
    (item,) = world.state.functions["uid"].serving
    assert item.pod.holding.host == host
