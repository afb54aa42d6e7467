"""The core before the fuzzer's judge, and broken cores that the judge must catch."""

import re
import subprocess
import sys
from dataclasses import replace

import pytest

from controller.core.events import adoption
from controller.core.events import node as node_events
from controller.core.function import probation, replacement
from controller.core.function.state import FunctionState
from controller.core.pod.specialization import Specialization, State
from controller.core.resolve import Catalog
from controller.records import ContentDigest
from hack import ROOT
from tests.unit.core import fuzzer

RUNS = 40  # in each test


@pytest.mark.parametrize("first", range(0, 8 * RUNS, RUNS))
def test_the_judge_finds_no_fault_and_the_leader_keeps_nothing(first):
    granted = 0
    for seed in range(first, first + RUNS):
        run = fuzzer.run(seed)
        granted += run.judge.granted
        assert run.world.state.pods.keys() == run.world.pods.keys()
        assert not any(function.specializations for function in run.world.state.functions.values())
    assert granted > 5 * RUNS  # or the runs would prove little


def test_a_seed_gives_the_same_run_in_any_process():
    code = "from tests.unit.core import fuzzer; print([fuzzer.run(seed).trail for seed in range(10)])"

    def trails(hash_seed):
        command = ["env", f"PYTHONHASHSEED={hash_seed}", sys.executable, "-c", code]
        return subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout

    assert trails(1) == trails(2)


def retires_first(patch):
    patch.setattr(replacement, "must_not_serve", lambda function, item: item.outdated is not None)


def retires_all_for_one(patch):
    advance = replacement.advance

    def hastily(function, now):
        for item in list(function.outdated) if function.up_to_date else ():
            function.retire(item, item.outdated, now)
        advance(function, now)

    patch.setattr(replacement, "advance", hastily)


def never_reloads(patch):
    patch.setattr(FunctionState, "unreplaced", property(lambda function: len(function.outdated)))


def believes_what_has_loaded(patch):
    patch.setattr(probation, "strike", lambda revision, problem, now: None)


def rolls_back_sound_code(patch):
    patch.setattr(probation, "FAILING_SHARE", 0.2)


def ignores_a_rotation(patch):
    resolve = Catalog.resolve

    def with_one_secret(self, *arguments):
        return resolve(
            replace(self, secrets={key: ContentDigest(key, "") for key in self.secrets}), *arguments
        )

    patch.setattr(Catalog, "resolve", with_one_secret)


def lends_past_the_limit(patch):
    def lendable(self):
        room = len(self.leases) <= self.function.requests_per_pod
        return self.state is State.SERVING and room and self.pod.takes_calls and not self.spent

    patch.setattr(Specialization, "lendable", property(lendable))


def forgets_calls_at_a_failover(patch):
    patch.setattr(adoption, "_calls_left", lambda state, item: 0)


def lets_any_pod_be_evicted(patch):
    patch.setattr(node_events, "eviction_asked", lambda state, now, pod: "")


def lends_silent_pods(patch):
    patch.setattr(node_events, "fell_silent", lambda *arguments: None)


@pytest.mark.parametrize(
    ("break_core", "verdict"),
    [
        (retires_first, "before another pod had loaded it"),
        (retires_all_for_one, "before another pod had loaded it"),
        (never_reloads, "is now cold"),
        (believes_what_has_loaded, "known to be bad"),
        (rolls_back_sound_code, "a sound deploy was rolled back"),
        (ignores_a_rotation, "an old Secret|a Secret that should be out of use"),
        (lends_past_the_limit, "lent past its limit"),
        (forgets_calls_at_a_failover, "lent past its limit|deleted under a call"),
        (lets_any_pod_be_evicted, "evicted under a call"),
        (lends_silent_pods, "known to be silent"),
    ],
)
def test_the_judge_catches_a_core_that(break_core, verdict, monkeypatch):
    break_core(monkeypatch)

    def objection(seed):
        try:
            fuzzer.run(seed)
        except AssertionError as error:
            return str(error).partition("\n")[0]
        return ""

    assert any(re.search(verdict, objection(seed)) for seed in range(8 * RUNS))
