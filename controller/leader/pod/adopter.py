"""Looks up the functions that an earlier leader recorded on a pod, and has the core take the pod over."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace

from controller.core.events import adoption
from controller.core.function.state import FunctionState
from controller.core.pod.state import PodState
from controller.leader.context import Context
from controller.leader.function.reconciler import FunctionReconciler
from controller.problem import Blocked
from controller.records import Key, Pod
from controller.records.function import DEFAULT_FUNCTION_TIMEOUT
from controller.records.loaded import UNNAMED, Loaded


class Adopter:
    def __init__(self, context: Context, functions: FunctionReconciler) -> None:
        self._context = context
        self._caches = context.caches
        self._functions = functions

    def adopt_if_known(self, pod: PodState) -> None:
        """Adopts without asking the API server, unless a stale cache could cost the function its pod."""
        functions, settings = [], self._context.state.settings
        for record in self._records(pod.observed):
            spec = self._caches.function(record.function, record.uid)
            if spec is None or not (spec.generation == record.generation or settings.is_safe(spec)):
                return
            with contextlib.suppress(Blocked):
                functions.append(self._functions.sync_from_caches(spec))
        self._adopt(pod, functions)

    async def adopt(self, pod: PodState) -> None:
        functions = []
        for record in self._records(pod.observed):
            with contextlib.suppress(Blocked):
                functions.append(await self._functions.sync(record.function, record.uid, record.generation))
        self._adopt(pod, functions)
        for function in functions:  # which may have changed while another was being read
            self._functions.follow(function.spec)

    async def recall_failure(self, pod: PodState) -> None:
        function, failure = None, pod.observed.failure
        if failure and self._may_hold(pod.observed, failure.function):
            with contextlib.suppress(Blocked):
                function = await self._functions.sync(failure.function, failure.uid)
        self._context.apply(adoption.recall_failure, pod, function)

    def longest_timeout(self, environment: Key) -> int:
        """For a pod whose function is unknown."""
        functions = self._caches.functions.items.values()
        return max(
            (f.timeout for f in functions if f.environment == environment), default=DEFAULT_FUNCTION_TIMEOUT
        )

    def _adopt(self, pod: PodState, functions: list[FunctionState]) -> None:
        known = {f.spec.uid: f for f in functions if self._context.state.functions.get(f.spec.uid) is f}
        self._context.apply(adoption.adopt, pod, known)

    def _records(self, pod: Pod) -> list[Loaded]:
        """Those that we believe. Short entries get their Functions' names, if the cache has them."""
        records: Iterable[Loaded] = pod.loaded
        if any(record.function == UNNAMED for record in pod.loaded):
            keys = {spec.uid: spec.key for spec in self._caches.functions.items.values()}
            records = (replace(item, function=keys.get(item.uid, item.function)) for item in pod.loaded)
        return [record for record in records if self._may_hold(pod, record.function)]

    def _may_hold(self, pod: Pod, function: Key) -> bool:
        """Whoever can write the pod is not believed about another namespace, unless that chose its pool."""
        if function.namespace == pod.environment.namespace:
            return True
        spec, settings = self._caches.function(function, ""), self._context.state.settings
        return bool(settings.allow_cross_namespace and spec and spec.environment == pod.environment)
