"""Loads a version as soon as an alias of a warm function moves to it, ahead of the calls."""

import contextlib

from controller.core.events import spec as spec_events
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.function.reconciler import FunctionReconciler
from controller.problem import Blocked
from controller.records import Alias, Key
from controller.records.versions import version_key


class Aliases:
    def __init__(self, context: Context, functions: FunctionReconciler) -> None:
        self._context = context
        self._caches = context.caches
        self._functions = functions
        self._queue: WorkQueue[tuple[Key, int]] = WorkQueue(
            "aliases", self._load, subject=lambda item: item[0], workers=4
        )

    async def run(self) -> None:
        with self._caches.functions.aliases.listening(self._on_alias):
            await self._queue.run()

    def _on_alias(self, old: Alias | None, new: Alias | None) -> None:
        if not (old and new):
            return
        before = sum(self._pods(version_key(old.function, name)) for name in old.versions)
        if pods := before or min(self._pods(new.function), 1):
            promoted = ({old.secondary} & new.versions) - {new.secondary}
            for name in (new.versions - old.versions) | promoted:
                self._queue.add((version_key(new.function, name), 1 if name == new.secondary else pods))

    def _pods(self, key: Key) -> int:
        spec = self._caches.function(key, "")
        function = self._context.state.functions.get(spec.uid) if spec else None
        return function.pod_count if function else 0

    async def _load(self, item: tuple[Key, int]) -> None:
        key, pods = item
        with contextlib.suppress(Blocked):
            version = await self._functions.sync(key, "")
            self._context.apply(spec_events.alias_moved, version, pods)
