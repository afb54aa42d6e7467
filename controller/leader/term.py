"""One spell of leadership: a new fleet, the news that feeds it, and the workers that act for it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import aiohttp

from controller.caches import Caches
from controller.certificates import keeper
from controller.core import changes, pods
from controller.core.fleet import Fleet
from controller.core.lender import Ticket
from controller.core.pool import Pool
from controller.core.recipes import Recipe
from controller.core.slot import Instance, Slot
from controller.keyring import Keyring
from controller.leader import chores
from controller.leader.broker import Broker
from controller.leader.election import Election
from controller.leader.functions import Functions
from controller.leader.loader import Loader
from controller.leader.writer import Writer
from controller.pools.reconciler import Pools
from controller.pools.services import Services
from controller.records import Environment, Pod, SocketEvent
from controller.telemetry.journal import Journal

# For a clean stop. What is unfinished after these is fenced by the successor.
FINISH_LOADS, FLUSH = 3.0, 5.0


class Term:
    """Its public methods below `hand_over` are the fleet's `Effects`."""

    def __init__(self, caches: Caches, keyring: Keyring, journal: Journal, election: Election) -> None:
        self.fleet = fleet = Fleet(caches.settings, election.term, self)
        self._caches = caches
        self._journal = journal
        self._election = election
        self._stopping = False
        self._upkeep: list[asyncio.Task[None]] = []

        gate = election.until_valid
        # No connection is kept: each pod is called once, and its address will be another's.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True, use_dns_cache=False),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._services = Services(fleet, caches, self._session, gate)
        self._functions = Functions(fleet, caches, self._services, gate)
        self._pools = Pools(fleet, caches, keyring, journal, gate)
        self._writer = Writer(fleet, caches, keyring, self._functions, self._services, gate)
        self._loader = Loader(fleet, keyring, journal, self._session, self._functions.served)
        self.broker = Broker(fleet, caches, self._functions, journal)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enters once the pods of earlier leaders are adopted, so no call starts a pod that it need not."""
        caches = self._caches
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._session)
            stack.enter_context(caches.environments.listening(self._on_environment))
            stack.enter_context(caches.pods.listening(self._on_pod))
            stack.enter_context(caches.socket_events.listening(self._on_socket_event))
            stack.enter_context(caches.cordoned.listening(self._on_cordon))
            await self._catch_up()

            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            work = [self._pools.run(), self._services.run(), self._functions.run()]
            work += chores.all_of(self.fleet, caches, self._functions)
            if caches.settings.webhook_secret:
                work.append(keeper.keep(caches.api, caches.settings))
            self._upkeep = [tasks.create_task(job) for job in work]
            last = [tasks.create_task(self._writer.run()), tasks.create_task(self._loader.run())]
            yield
            for task in (*self._upkeep, *last):
                task.cancel()

    async def _catch_up(self) -> None:
        caches = self._caches
        self._on_cordon(None, None)
        for environment in caches.environments.items.values():
            self._on_environment(None, environment)
        async for key in chores.gently(caches.pods.items):
            self._on_pod(None, caches.pods.items.get(key))
        async for event in chores.gently(caches.socket_events.items.values()):
            self._on_socket_event(None, event)
        async for slot in chores.gently(self.fleet.slots.values()):
            self._functions.adopt_if_known(slot)

    def _on_environment(self, old: Environment | None, new: Environment | None) -> None:
        if new:
            changes.environment_seen(self.fleet, new, time.monotonic())
        elif old:
            self._pools.queue.add(old.key)  # which asks the API server before it destroys anything

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or new.uid != old.uid):
            pods.removed(self.fleet, old.uid, time.monotonic())
        if new and new.environment.name and self._caches.environments.covers(new.environment.namespace):
            pods.seen(self.fleet, new, time.monotonic())

    def _on_socket_event(self, old: SocketEvent | None, new: SocketEvent | None) -> None:
        if new and (pod := self._caches.pods.items.get(new.pod)) and (slot := self.fleet.slots.get(pod.uid)):
            pods.socket_event(self.fleet, slot, new)

    def _on_cordon(self, old: str | None, new: str | None) -> None:
        pods.cordons_seen(self.fleet, set(self._caches.cordoned.items.values()), time.monotonic())

    async def hand_over(self) -> None:
        """Leaves the cluster so that the successor finds every pod either loaded or unheld."""
        self._stopping = self.broker.closing = True
        for task in self._upkeep:
            task.cancel()
        await self._loader.finish(FINISH_LOADS)
        await self._writer.part(FLUSH)

    def may_claim(self) -> bool:
        return self._election.valid() and not self._stopping

    def load(self, instance: Instance, recipe: Recipe, environment: Environment, ticket: Ticket) -> None:
        self._loader.start(instance, recipe, environment, ticket)

    def pod_changed(self, slot: Slot, delay: float = 0) -> None:
        if delay:
            self._writer.queue.add_after(slot.pod.uid, delay)
        else:
            self._writer.queue.add(slot.pod.uid)

    def pool_changed(self, pool: Pool) -> None:
        self._pools.queue.add(pool.key)

    def retired(self, slot: Slot, reason: str) -> None:
        self._journal.retired(slot, reason)
