"""What `top` and `explain` say of a function's calls and waits, on virtual time."""

from types import SimpleNamespace

import pytest

from controller.core.events import call as call_events
from controller.telemetry import usage
from controller.telemetry.metrics import Metrics
from controller.telemetry.recorder import History, Recorder
from shared.protocol import Bytecode
from tests.unit.core.world import FUNCTION, World
from warmpool.commands import top


class Observed(World):
    def __init__(self, **spec):
        super().__init__()
        self.function, self.metrics = self.store(**spec), Metrics()
        caches = SimpleNamespace(
            api=None, function=lambda *_: FUNCTION, environments=SimpleNamespace(items={})
        )
        self.recorder = Recorder(caches, self.metrics)

    def end_wait(self, since, address=""):
        self.recorder.waited(self.function, self.function.by_address.get(address), since, self.now)

    def usage(self, *names):
        found = usage.of(self.function, self.recorder.histories.get(FUNCTION.key, History()), self.now)
        return [found[name] for name in names]


def test_a_cold_start_and_a_call():
    world = Observed()
    world.fill_pool()
    since, _ = world.now, world.call()
    world.now += 3
    world.end_wait(since, address := world.end_load())
    world.now += 2
    world.apply(call_events.release, "uid", address)
    assert world.usage("calls", "waitedSeconds", "meanSeconds", "podSeconds") == [1, 3, 2, 5]
    assert world.metrics.waited.labels(FUNCTION.key.name, FUNCTION.key.namespace)._value.get() == 3


def test_a_caller_that_never_gets_a_pod_has_waited_for_the_pool():
    world = Observed()
    since, _ = world.now, world.call()
    world.now += 30
    world.end_wait(since)
    assert world.usage("waitedSeconds", "remedy") == [
        30,
        f"raise the poolsize of {FUNCTION.environment.name}",
    ]


def test_one_that_leaves_during_the_load_has_waited_for_that():
    world = Observed()
    world.fill_pool()
    since, _ = world.now, world.call()
    world.now += 30
    world.end_wait(since)
    assert world.usage("waitedSeconds", "remedy") == [30, "warmpool/provisioned: 1"]


@pytest.mark.parametrize("is_served", [True, False])
def test_one_in_the_queue_has_waited_for_a_place(is_served):
    world = Observed(concurrency=1, queue=5)
    world.fill_pool(), world.call()
    address = world.end_load()
    world.now += 1
    since, _ = world.now, world.call()
    world.now += 4
    world.end_wait(since, address if is_served else "")
    assert world.usage("waitedSeconds", "remedy") == [4, "raise concurrency or requestsPerPod"]


def test_many_cold_starts_without_a_pause_call_for_headroom():
    world = Observed()
    world.recorder.histories[FUNCTION.key] = History(cold_starts=3, waited_for_load=1)
    assert world.usage("remedy") == ["raise warmpool/headroom or requestsPerPod"]


@pytest.mark.parametrize(
    ("found", "advice"),
    [
        (Bytecode(200, 200, "cpython-311"), ""),
        (Bytecode(5, 0), ""),
        (Bytecode(200, 3, "cpython-311"), "only 3 of its dependencies' 200 modules have usable bytecode"),
        (Bytecode(200, 200, "cpython-311", "cpython-313"), "its dependencies' bytecode is for cpython-311"),
    ],
)
def test_bytecode_that_cannot_be_used_is_named(found, advice):
    assert usage.bytecode_advice(found).partition(",")[0] == advice


@pytest.mark.parametrize(
    ("budget", "last"),
    [(0, "controller.keepWarm=20 would have saved about 7 cold starts and 14s."), (5, "No Functions.")],
)
def test_only_without_a_budget_does_top_say_what_one_would_have_saved(budget, last):
    keep_warm = {"budget": budget, "suggested": 20, "savedColdStarts": 7, "savedSeconds": 14}
    assert top.page([], keep_warm, "")[-1] == last
