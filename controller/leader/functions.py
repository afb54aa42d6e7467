"""Keeps each lender in step with its stored Function and with what that is loaded from."""

import asyncio
import time

from controller.caches import Caches
from controller.core import changes, pods
from controller.core.fleet import Fleet
from controller.core.lender import Lender
from controller.core.recipes import Blocked, NotOurs, Recipe
from controller.core.slot import Slot
from controller.kube.workqueue import Gate, WorkQueue
from controller.leader.conditions import Conditions
from controller.pools.services import Services
from controller.records import Function, Key, Package, Source
from controller.records.fission import DEFAULT_FUNCTION_TIMEOUT
from controller.records.meta import whole_number

GATHER = 0.02  # changed Packages, Secrets and ConfigMaps share one pass over the lenders


class Functions:
    def __init__(self, fleet: Fleet, caches: Caches, services: Services, gate: Gate) -> None:
        self._fleet = fleet
        self._caches = caches
        self._services = services
        self._reviews: WorkQueue[str] = WorkQueue("functions", self._review, workers=8)
        self._conditions = Conditions(caches, gate)
        self._changed: set[Key] = set()
        self._news = asyncio.Event()
        self._package_read: dict[str, int] = {}  # by UID: the generation for which it was done

    async def run(self) -> None:
        caches = self._caches
        with (
            caches.functions.listening(self._on_function),
            caches.packages.listening(self._on_source),
            caches.secrets.listening(self._on_source),
            caches.config_maps.listening(self._on_source),
        ):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._reviews.run())
                tasks.create_task(self._conditions.run())
                await self._follow_sources()

    async def recipe(self, key: Key, uid: str, generation: int) -> Recipe:
        """From the caches, unless they lack something or the caller knows of something newer."""
        caches = self._caches
        if (function := caches.function(key, uid)) and function.generation < generation:
            await caches.functions.read(key)
        recipe = await caches.recipe(key, uid)
        function = recipe.function
        # Once only, since a manifest from another cluster can name a version that never comes.
        behind = (whole_number(function.package_version) or 0) > recipe.package.version
        if behind and self._package_read.get(function.uid) != function.generation:
            await caches.packages.read(function.package)
            recipe = await caches.recipe(key, uid)
            self._package_read[function.uid] = function.generation
        return recipe

    def adopt_if_known(self, slot: Slot) -> None:
        if all(self._caches.function(record.function, record.uid) for record in slot.pod.loaded):
            self._adopt(slot)

    async def adopt(self, slot: Slot) -> None:
        for record in slot.pod.loaded:
            await self._caches.confirmed_function(record.function, record.uid)
        self._adopt(slot)

    def _adopt(self, slot: Slot) -> None:
        found = (self._caches.function(record.function, record.uid) for record in slot.pod.loaded)
        functions = {function.uid: function for function in found if function}
        pods.adopt(self._fleet, slot, functions, time.monotonic())
        for function in functions.values():
            self._reviews.add(function.uid)
            self.served(function)

    def longest_timeout(self, environment: Key) -> float:
        functions = self._caches.functions.items.values()
        return max(
            (f.timeout for f in functions if f.environment == environment), default=DEFAULT_FUNCTION_TIMEOUT
        )

    def served(self, function: Function) -> None:
        """A pod holds it now."""
        self._services.function_changed(function.key)
        self._conditions.mark_ready(function)

    def forget_if_gone(self, lender: Lender) -> None:
        key, uid = lender.function.key, lender.function.uid
        if not (lender.instances or lender.waiters or self._caches.function(key, uid)):
            self._fleet.lenders.pop(uid, None)
            self._package_read.pop(uid, None)
            self._conditions.forget(uid)

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        for function in (old, new):
            if function and function.uid in self._fleet.lenders:
                self._reviews.add(function.uid)

    def _on_source(self, old: Package | Source | None, new: Package | Source | None) -> None:
        self._changed.update(item.key for item in (old, new) if item)
        self._news.set()

    async def _follow_sources(self) -> None:
        while await self._news.wait():
            await asyncio.sleep(GATHER)
            self._news.clear()
            changed, self._changed = self._changed, set()
            for uid, lender in self._fleet.lenders.items():
                function = lender.function
                if not changed.isdisjoint((function.package, *function.secrets, *function.config_maps)):
                    self._reviews.add(uid)

    async def _review(self, uid: str) -> None:
        fleet = self._fleet
        if (lender := fleet.lenders.get(uid)) is None:
            return
        key = lender.function.key
        try:
            recipe = await self.recipe(key, uid, 0)
        except Blocked as refusal:
            function = self._caches.function(key, uid)
            if function is None or function.deleting or isinstance(refusal, NotOurs):
                changes.function_gone(fleet, lender, refusal, time.monotonic())
            else:
                changes.recipe_lost(fleet, changes.function_seen(fleet, function, time.monotonic()), refusal)
            self._services.function_changed(key)
        else:
            changes.recipe_seen(fleet, recipe, time.monotonic())
