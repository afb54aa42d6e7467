"""A short chaos run, and proof that its judge can fail one. `python -m hack.chaos` makes a long run."""

import random

import pytest

from hack.chaos import contents, judge, limits, rivals, traffic, troubles, unfenced
from hack.chaos.history import Answer, BadDeploy, Change, Lease, Losses, Span
from hack.chaos.run import FAILOVERS, ONE_OF_EACH, run
from hack.chaos.world import Stalled, World
from shared import labels

pytestmark = pytest.mark.timeout(900)

FUNCTION = {
    "metadata": {"name": "f", "generation": 2},
    "spec": {"requestsPerPod": 1, "concurrency": 2, "functionTimeout": 2},
}


async def test_every_kind_of_fault_leaves_the_invariants_whole(space):
    report = await run(space, seed=1, faults=ONE_OF_EACH)
    assert report.violations == []
    assert len(report.faults) == len(FAILOVERS) + len(troubles.ALL)
    del report.coverage["pods that were given up as silent"]  # a failover may hide so few silences
    assert all(report.coverage.values()), report.coverage


async def test_without_the_fetchers_fence_a_pod_is_loaded_twice(space, monkeypatch):
    monkeypatch.setattr(space.cluster, "warmpool", unfenced.COMMAND)
    # It ends at the first violation. Another fault may happen to remove the pods first, hence several rounds.
    report = await run(space, 1, ONE_OF_EACH, kinds=[rivals.cut_the_leader_off_from_the_api_server])
    assert any(violation.startswith("loaded twice") for violation in report.violations), report.violations


async def test_the_judge_notices_a_stuck_rollout_a_leak_a_crash_and_a_stall(space, monkeypatch):
    world = World(space)
    callers = traffic.Traffic(world, random.Random(1))
    await world.start()
    monkeypatch.setattr(judge, "PATIENCE", 0)
    world.functions = {"red-safe": await world.change("Function", "red-safe", {"idletimeout": 600})}
    await callers.insist(world.functions["red-safe"])
    await world.deploy("red-safe", broken=True)
    assert await judge.stuck_rollouts(world, callers) == [
        "stuck rollout: red-safe still has old code or an old Secret"
    ]
    assert [leak.partition(":")[0] for leak in await judge.leaks(world)] == ["leak"]

    for controller in world.controllers:
        await controller.kill()
    assert len(list(judge.crashes(world))) == 2
    monkeypatch.setattr(traffic, "PATIENCE", 0)
    with pytest.raises(Stalled):
        await callers.insist(world.functions["red-safe"])


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (None, "gone or empty pod"),
        ({"function": "g", "generation": 2}, "wrong function"),
        ({"function": "f", "generation": 1}, "old code"),
    ],
)
def test_a_wrong_answer_is_excused_only_by_a_loss_at_that_address_and_time(body, verdict):
    answers, losses = [Answer(FUNCTION, "a", 5, body)], Losses()
    losses.add("a", 0, 4)
    losses.add("b", 0, 9)
    (violation,) = judge.wrong_answers(answers, losses)
    assert violation.startswith(verdict)
    losses.add("a", 4, 6)
    assert not list(judge.wrong_answers(answers, losses))


def test_a_fault_under_a_call_excuses_no_answer_but_not_a_wrong_one():
    losses = Losses()
    losses.add("a", 6, 9)
    assert not list(judge.wrong_answers([Answer(FUNCTION, "a", 5, None, seconds=2)], losses))
    for body, seconds in ((None, 0.5), ({"function": "g", "generation": 2}, 2)):
        assert list(judge.wrong_answers([Answer(FUNCTION, "a", 5, body, seconds)], losses))


def got(time, entrypoint="main.g1", password="0", function=FUNCTION):
    body = {"function": "f", "entrypoint": entrypoint, "secrets": {contents.SECRET: {"password": password}}}
    return Answer(function, "a", time, body if entrypoint.startswith("main") else None, 0, entrypoint)


def verdicts_of(violations):
    return [violation.partition(":")[0] for violation in violations]


def test_no_call_may_get_code_that_a_check_would_have_seen():
    checked = {"metadata": {"name": "f", "annotations": {labels.CHECK: "/"}}}
    allowed = [got(1, "hangs.g2"), got(1, "dies.g2", function=checked), got(1, function=checked)]
    assert not list(contents.unchecked_code(allowed))
    assert verdicts_of(contents.unchecked_code([got(1, "hangs.g2", function=checked)])) == [
        "failed its check"
    ]


def test_bad_code_must_give_way_to_sound_code_unless_the_way_back_was_lost():
    due, none, lost = 10 + contents.BAD_FOR, Losses(), Losses()
    deploys = [BadDeploy("f", "raises.g2", "good", began=5, loaded=10, ended=due + 5)]
    assert not list(contents.lasting_bad_code(deploys, [got(due - 1, "raises.g2"), got(due + 1)], none, none))
    lost.add("good", 0, 4)
    for answers in ([got(due + 1), got(due + 2, "raises.g2")], [got(due - 1)]):
        assert verdicts_of(contents.lasting_bad_code(deploys, answers, lost, lost)) == ["not rolled back"]
    lost.add("good", 6, 7)
    assert not list(contents.lasting_bad_code(deploys, [], lost, none))


@pytest.mark.parametrize(
    ("entrypoint", "password", "verdict"),
    [("main.g1", "1", "long outdated code"), ("main.g3", "0", "long outdated Secret")],
)
def test_old_code_and_an_old_secret_must_end_but_for_outages_and_bad_deploys(entrypoint, password, verdict):
    deploys = {"f": [Change(0, "main.g1"), Change(100, "exits.g2"), Change(110, "main.g3")]}
    rotations, outages = [Change(0, "0"), Change(100, "1")], [Span(50, 60), Span(105, 120), Span(900, 910)]
    for late, verdicts in ((-1, []), (1, [verdict])):
        answers = [got(120 + contents.OLD_FOR + late, entrypoint, password), got(999, "main.g3", "1")]
        assert verdicts_of(contents.old_contents(answers, answers, deploys, rotations, outages)) == verdicts


@pytest.mark.parametrize("was_replaced", [False, True])
def test_a_rollback_may_bring_back_old_code_and_an_old_secret_only_if_they_had_gone(was_replaced):
    deploys = {"f": [Change(0, "main.g1"), Change(10, "main.g2"), Change(100, "exits.g3")]}
    rotations = [Change(0, "0"), Change(10, "1")]
    answers = [got(20, "main.g2", "1")] * was_replaced + [got(105, "main.g1", "0")]
    found = verdicts_of(contents.old_contents(answers, answers, deploys, rotations, []))
    assert found == ([] if was_replaced else ["long outdated Secret", "long outdated code"])
    deploys["f"].append(Change(110, "main.g4"))
    found = contents.old_contents([got(111, "main.g4", "0")], answers, deploys, rotations, [])
    assert verdicts_of(found) == ["long outdated Secret"]


@pytest.mark.parametrize(("time", "wrong"), [(99, True), (105, False), (190, True), (201, False)])
def test_only_bad_code_or_a_killed_runtime_excuses_a_rollback(time, wrong):
    deploys, crashes = (
        {"f": [Change(0, "main.g1"), Change(100, "exits.g2"), Change(110, "main.g3")]},
        Losses(),
    )
    crashes.add("f", 200, 202)
    found = contents.wrong_rollbacks([Change(time, "f")], deploys, crashes)
    assert verdicts_of(found) == ["sound code rolled back"] * wrong


def lease(address, start, end, untap=0):
    return Lease(FUNCTION, address, asked=start, got=start, returned=end, settled=end + untap)


@pytest.mark.parametrize(
    ("leases", "verdicts"),
    [
        ([lease("a", 1, 2), lease("a", 2, 3), lease("b", 1, 3)], []),
        ([lease("a", 1, 3), lease("a", 2, 3)], ["over requestsPerPod"]),
        ([lease("a", 1, 4), lease("b", 2, 4), lease("c", 3, 4)], ["over concurrency"]),
        ([lease("a", 9, 12), lease("a", 11, 12)], ["over requestsPerPod"]),  # across a failover
        ([lease("a", 9, 11), lease("a", 12, 14), lease("a", 13, 14)], ["over requestsPerPod"]),
        ([lease("a", 9, 11, untap=1.5), lease("a", 12, 14), lease("a", 13, 14)], []),  # it ends the second
    ],
)
def test_limits_are_judged_across_terms(leases, verdicts):
    usages = list(limits.usages(leases, [Span(0, 10), Span(10.5)], Losses()))
    assert verdicts_of(limits.excesses(usages)) == verdicts
