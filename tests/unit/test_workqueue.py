"""The work queue: one run at a time for a key, no lost request, back-off, timers and the gate."""

import asyncio
import itertools
import time

import pytest

from controller.kube.client import ApiError, Conflict
from controller.kube.workqueue import WorkQueue, persistent_failures
from tests.unit.virtual_time import on_virtual_time, settle, start, until


class Reconciler:
    """Each run takes `seconds`, and raises what `errors` has for its key."""

    def __init__(self, seconds=0, **options):
        self.seconds = seconds
        self.errors = {}
        self.keys, self.times = [], []  # of each run, and when it began
        self._made = time.monotonic()
        self.queue = WorkQueue("test", self._reconcile, **options)
        self.task = start(self.queue.run())

    async def _reconcile(self, key):
        self.keys.append(key)
        self.times.append(round(time.monotonic() - self._made, 4))
        if self.seconds:
            await asyncio.sleep(self.seconds)
        if key in self.errors:
            raise self.errors[key]

    @property
    def pauses(self):
        return [later - earlier for earlier, later in itertools.pairwise(self.times)]


@on_virtual_time
async def test_a_key_that_is_waiting_already_runs_once_and_keeps_its_place():
    reconciler = Reconciler()
    for key in "abaca":
        reconciler.queue.add(key)
    await settle()
    assert reconciler.keys == ["a", "b", "c"]


@on_virtual_time
async def test_a_key_added_during_its_run_runs_once_more_and_only_afterwards():
    reconciler = Reconciler(seconds=5, workers=3)
    for _ in range(3):
        reconciler.queue.add("a")
        await asyncio.sleep(1)
    await asyncio.sleep(60)
    assert reconciler.times == [0, 5]


@on_virtual_time
async def test_as_many_keys_run_at_once_as_there_are_workers():
    reconciler = Reconciler(seconds=5, workers=2)
    for key in "abcde":
        reconciler.queue.add(key)
    await asyncio.sleep(60)
    assert reconciler.times == [0, 0, 5, 5, 10]


@pytest.mark.parametrize("error", [Conflict(409, "stale"), ApiError(500, "down"), KeyError("a bug")])
@on_virtual_time
async def test_a_failing_key_backs_off_from_50_ms_to_5_s(error):
    reconciler = Reconciler()
    reconciler.errors["a"] = error
    reconciler.queue.add("a")
    await until(lambda: len(reconciler.pauses) == 10)
    for pause, most in zip(reconciler.pauses, [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5, 5], strict=True):
        assert 0.75 * most - 0.001 <= pause <= most + 0.001


@on_virtual_time
async def test_a_failure_is_logged_unless_it_is_a_conflict(caplog):
    reconciler = Reconciler()
    reconciler.errors = {"a": Conflict(409, "stale"), "b": ApiError(500, "down"), "c": KeyError("a bug")}
    for key in "abc":
        reconciler.queue.add(key)
    await settle()
    assert [record.levelname for record in caplog.records] == ["WARNING", "ERROR"]


@on_virtual_time
async def test_a_success_ends_the_retries_and_resets_the_back_off():
    reconciler = Reconciler()
    reconciler.errors["a"] = Conflict(409, "stale")
    reconciler.queue.add("a")
    await asyncio.sleep(30)
    assert reconciler.queue.busy

    runs = len(reconciler.keys)
    reconciler.errors.clear()
    await asyncio.sleep(30)
    assert len(reconciler.keys) == runs + 1 and not reconciler.queue.busy

    reconciler.errors["a"] = Conflict(409, "stale")
    reconciler.queue.add("a")
    await asyncio.sleep(0.06)
    assert len(reconciler.keys) == runs + 3


@on_virtual_time
async def test_a_back_off_holds_up_neither_other_keys_nor_a_new_request():
    reconciler = Reconciler()
    reconciler.errors["a"] = Conflict(409, "stale")
    reconciler.queue.add("a")
    await until(lambda: len(reconciler.keys) == 10)
    reconciler.queue.add("b")
    reconciler.queue.add("a")
    await settle()
    assert reconciler.keys[10:] == ["b", "a"]


@pytest.mark.parametrize("delays", [(3, 9), (9, 3)])
@on_virtual_time
async def test_of_two_timers_only_the_earlier_counts(delays):
    reconciler = Reconciler()
    for delay in delays:
        reconciler.queue.add_after("a", delay)
    await asyncio.sleep(60)
    assert reconciler.times == [3]


@on_virtual_time
async def test_a_request_for_now_replaces_the_timer():
    reconciler = Reconciler()
    reconciler.queue.add_after("a", 3)
    reconciler.queue.add("a")
    await asyncio.sleep(60)
    assert reconciler.times == [0]


@on_virtual_time
async def test_every_run_waits_at_the_gate_and_covers_the_requests_made_meanwhile():
    gate = asyncio.Event()
    reconciler = Reconciler(gate=gate.wait)
    for runs in (0, 1):
        gate.clear()
        for _ in range(3):
            reconciler.queue.add("a")
            await asyncio.sleep(10)
        assert len(reconciler.keys) == runs and reconciler.queue.busy
        gate.set()
        await settle()
        assert len(reconciler.keys) == runs + 1


@on_virtual_time
async def test_a_long_queue_lets_other_tasks_run():
    reconciler = Reconciler()
    for key in range(100):
        reconciler.queue.add(key)
    while not reconciler.keys:
        await asyncio.sleep(0)
    assert len(reconciler.keys) < 100


@on_virtual_time
async def test_a_cancelled_queue_drops_its_timers():
    reconciler = Reconciler()
    reconciler.queue.add_after("a", 3)
    await settle()
    reconciler.task.cancel()
    await asyncio.sleep(60)
    assert not reconciler.queue.busy


@on_virtual_time
async def test_namespaces_whose_runs_are_slow_hold_up_no_other():
    reconciler = Reconciler(seconds=5, workers=4, subject=lambda key: key)
    for namespace in "abcdefgh":
        for number in range(100):
            reconciler.queue.add((namespace, str(number)))
        await asyncio.sleep(0.1)
    assert len(reconciler.keys) <= 2 * 4 + 8
    reconciler.queue.add(("healthy", "pod"))
    await settle()
    assert reconciler.keys[-1] == ("healthy", "pod")


@on_virtual_time
async def test_only_a_reconcile_that_keeps_failing_is_reported_and_only_until_it_succeeds():
    reconciler = Reconciler(subject=lambda key: ("shop", key))
    reconciler.errors["a"] = ApiError(403, "forbidden")
    reconciler.queue.add("a")
    assert await until(persistent_failures) == pytest.approx(15, abs=0.02)
    (failure,) = persistent_failures()
    assert (failure.queue, failure.namespace, failure.name, failure.error) == (
        "test",
        "shop",
        "a",
        "forbidden",
    )
    reconciler.errors.clear()
    assert await until(lambda: not persistent_failures()) <= 5
