"""What is due by the clock. Only the reading of CPU use talks to the API server."""

import asyncio
import time
from collections.abc import Coroutine

from controller.caches import Caches
from controller.core import on_pod, reaper
from controller.core.state import LeaderState
from controller.kube.client import ApiError
from controller.kube.resources import POD_METRICS
from controller.leader.function.reconciler import FunctionReconciler
from controller.records.meta import amount
from shared import labels, logs
from shared.yielding import yielding

log = logs.Log(__name__)

METRICS_ABSENT = 6  # intervals to let pass while there is no metrics API


def all_of(
    state: LeaderState, caches: Caches, functions: FunctionReconciler
) -> list[Coroutine[None, None, None]]:
    return [_sweep(state, functions), _load_in_background(state), _measure(state, caches)]


async def _sweep(state: LeaderState, functions: FunctionReconciler) -> None:
    while True:
        await asyncio.sleep(state.settings.reaper_interval)
        async for function in yielding(state.functions.values()):
            reaper.sweep_function(state, function, time.monotonic())
            functions.forget_if_gone(function)
        async for pod in yielding(state.pods.values()):
            reaper.sweep_pod(state, pod, time.monotonic())


async def _load_in_background(state: LeaderState) -> None:
    while True:
        await asyncio.sleep(1 / state.settings.refresh_rate)
        state.start_background_load(time.monotonic())


async def _measure(state: LeaderState, caches: Caches) -> None:
    interval = state.settings.metrics_interval
    while True:
        await asyncio.sleep(interval)
        limited = [
            pod for pod in state.pods.values() if pod.specializations and pod.observed.resources.cpu_limit
        ]
        use: dict[tuple[str, str, str], float] = {}
        absent = False
        for namespace in {pod.observed.key.namespace for pod in limited}:
            try:
                use |= await _cpu_use(caches, namespace)
            except (ApiError, LookupError, TypeError, ValueError) as error:
                absent = isinstance(error, ApiError) and error.status == 404
                log.debug("cannot read CPU use", namespace=namespace, error=error)
        async for pod in yielding(limited):  # without a reading, no pod stays marked as too busy
            if pod.active:
                on_pod.cpu_seen(
                    state, pod, use.get((*pod.observed.key, pod.observed.container), 0), time.monotonic()
                )
        if absent:
            await asyncio.sleep(METRICS_ABSENT * interval)


async def _cpu_use(caches: Caches, namespace: str) -> dict[tuple[str, str, str], float]:
    return {
        (namespace, item["metadata"]["name"], container["name"]): amount(container["usage"]["cpu"])
        for item in await caches.api.items(POD_METRICS.path(namespace), {"labelSelector": labels.POOL})
        for container in item["containers"] or ()
    }
