"""What is due by the clock. Only the reading of CPU use talks to the API server."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import TypeVar

from controller.caches import Caches
from controller.core import pods, reaper
from controller.core.fleet import Fleet
from controller.kube.client import ApiError
from controller.kube.resources import POD_METRICS
from controller.leader.functions import Functions
from controller.records.meta import cores
from shared import labels, logs

log = logs.Log(__name__)

T = TypeVar("T")

SLICE = 0.002  # seconds for which a long loop keeps calls waiting
METRICS_ABSENT = 6  # intervals to let pass while there is no metrics API


def all_of(fleet: Fleet, caches: Caches, functions: Functions) -> list[Coroutine[None, None, None]]:
    return [_sweep(fleet, functions), _refresh(fleet), _measure(fleet, caches)]


async def gently(items: Iterable[T]) -> AsyncIterator[T]:
    """Goes through a copy of `items`, and lets other tasks run in between."""
    pause_at = time.monotonic() + SLICE
    for item in list(items):
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + SLICE


async def _sweep(fleet: Fleet, functions: Functions) -> None:
    while True:
        await asyncio.sleep(fleet.settings.reaper_interval)
        async for lender in gently(fleet.lenders.values()):
            reaper.sweep_function(fleet, lender, time.monotonic())
            functions.forget_if_gone(lender)
        async for slot in gently(fleet.slots.values()):
            reaper.sweep_pod(fleet, slot, time.monotonic())


async def _refresh(fleet: Fleet) -> None:
    while True:
        await asyncio.sleep(1 / fleet.settings.refresh_rate)
        reaper.refresh_one(fleet, time.monotonic())


async def _measure(fleet: Fleet, caches: Caches) -> None:
    interval = fleet.settings.metrics_interval
    while True:
        await asyncio.sleep(interval)
        limited = [slot for slot in fleet.slots.values() if slot.instances and slot.pod.cpu_limit]
        use: dict[tuple[str, str, str], float] = {}
        absent = False
        for namespace in {slot.pod.key.namespace for slot in limited}:
            try:
                use |= await _cpu_use(caches, namespace)
            except (ApiError, LookupError, TypeError, ValueError) as error:
                absent = isinstance(error, ApiError) and error.status == 404
                log.debug("cannot read CPU use", namespace=namespace, error=error)
        async for slot in gently(limited):  # without a reading, no pod stays marked as too busy
            if slot.active:
                pods.cpu_seen(fleet, slot, use.get((*slot.pod.key, slot.pod.container), 0), time.monotonic())
        if absent:
            await asyncio.sleep(METRICS_ABSENT * interval)


async def _cpu_use(caches: Caches, namespace: str) -> dict[tuple[str, str, str], float]:
    return {
        (namespace, item["metadata"]["name"], container["name"]): cores(container["usage"]["cpu"])
        for item in await caches.api.items(POD_METRICS.path(namespace), {"labelSelector": labels.POOL})
        for container in item["containers"] or ()
    }
