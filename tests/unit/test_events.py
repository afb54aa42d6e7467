"""How Events are limited, with time under the test's control."""

import asyncio
from types import SimpleNamespace

import pytest

from controller.causes import Cause
from controller.kube.client import ApiError, Conflict
from controller.records import Function, Key
from controller.telemetry import events
from hack.waiting import eventually


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(events, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def function(name):
    return Function(Key("default", name), f"uid-of-{name}")


def test_each_object_and_cause_gets_one_a_minute(clock):
    sender = events.Events(None)
    assert sender.warn(function("a"), Cause.QUOTA, "")
    clock.now = 59
    assert not sender.warn(function("a"), Cause.QUOTA, "in other words")
    assert sender.warn(function("a"), Cause.ADMISSION, "") and sender.warn(function("b"), Cause.QUOTA, "")
    clock.now = 60
    assert sender.warn(function("a"), Cause.QUOTA, "") and not sender.warn(function("b"), Cause.QUOTA, "")


def test_a_flood_is_dropped_and_costs_no_other_namespace_its_events(clock):
    sender = events.Events(None)
    assert sum(sender.warn(function(f"f{index}"), Cause.QUOTA, "") for index in range(1000)) == events.BACKLOG
    assert sender.warn(Function(Key("another", "f"), "uid"), Cause.QUOTA, "")


async def test_a_repeat_updates_the_event_and_a_failed_write_stops_nothing(clock):
    outcomes, patches = [ApiError(500, "down"), Conflict(409, "it exists")], []

    async def create(path, body):
        raise outcomes.pop(0)

    async def patch(path, body):
        patches.append(body)

    sender = events.Events(SimpleNamespace(create=create, patch=patch))
    running = asyncio.create_task(sender.run())
    for clock.now in (0, 60):
        sender.warn(function("a"), Cause.QUOTA, f"at {clock.now}")
        await eventually(lambda: len(outcomes) < 2)
    (update,) = await eventually(lambda: patches)
    running.cancel()
    assert (update["count"], update["message"]) == (2, "at 60") and "firstTimestamp" not in update
