"""What is due by the clock. Only the reading of CPU use talks to the API server."""

import asyncio
from collections.abc import Coroutine

from controller.caches import Caches
from controller.core.events import pod as pod_events
from controller.core.events import time as time_events
from controller.kube.client import ApiError
from controller.kube.resources import POD_METRICS
from controller.leader.context import Context
from controller.leader.function import presence
from controller.leader.function.reconciler import FunctionReconciler
from controller.records.meta import amount
from shared import labels, logs
from shared.yielding import yielding

log = logs.Log(__name__)

METRICS_ABSENT = 6  # intervals to let pass while there is no metrics API


def all_of(context: Context, functions: FunctionReconciler) -> list[Coroutine[None, None, None]]:
    return [_sweep(context, functions), _load_in_background(context), _measure(context)]


async def _sweep(context: Context, functions: FunctionReconciler) -> None:
    while True:
        await asyncio.sleep(context.state.settings.reaper_interval)
        async for function in yielding(context.state.functions.values()):
            context.apply(time_events.sweep_function, function)
            functions.forget_if_gone(function)
        context.apply(time_events.functions_swept)
        async for pod in yielding(context.state.pods.values()):
            if presence.is_watched(context, pod.observed.key.namespace):
                pod.holding.seen_at = context.clock()
            context.apply(time_events.sweep_pod, pod)


async def _load_in_background(context: Context) -> None:
    while True:
        await asyncio.sleep(1 / context.state.settings.refresh_rate)
        context.apply(time_events.background_turn)


async def _measure(context: Context) -> None:
    interval, pods = context.state.settings.metrics_interval, context.state.pods
    while True:
        await asyncio.sleep(interval)
        limited = [pod for pod in pods.values() if pod.specializations and pod.observed.resources.cpu_limit]
        use: dict[tuple[str, str, str], float] = {}
        absent = False
        for namespace in {pod.observed.key.namespace for pod in limited}:
            try:
                use |= await _cpu_use(context.caches, namespace)
            except (ApiError, LookupError, TypeError, ValueError) as error:
                absent = isinstance(error, ApiError) and error.status == 404
                log.debug("cannot read CPU use", namespace=namespace, error=error)
        async for pod in yielding(limited):  # without a reading, no pod stays marked as too busy
            if pod.active:
                context.apply(
                    pod_events.cpu_seen, pod, use.get((*pod.observed.key, pod.observed.container), 0)
                )
        if absent:
            await asyncio.sleep(METRICS_ABSENT * interval)


async def _cpu_use(caches: Caches, namespace: str) -> dict[tuple[str, str, str], float]:
    return {
        (namespace, item["metadata"]["name"], container["name"]): amount(container["usage"]["cpu"])
        for item in await caches.api.items(POD_METRICS.path(namespace), {"labelSelector": labels.POOL})
        for container in item["containers"] or ()
    }
