"""One spell of leadership: a new LeaderState, the events that feed it, and the workers that act for it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import aiohttp

from controller.caches import Caches
from controller.causes import RetireReason
from controller.certificates import keeper
from controller.core.events import node as node_events
from controller.core.events import pod as pod_events
from controller.core.events import spec as spec_events
from controller.core.function.state import FunctionState
from controller.core.pod.specialization import Specialization
from controller.core.pod.state import PodState
from controller.core.pool.state import Pool
from controller.core.state import LeaderState, Load
from controller.keyring import Keyring
from controller.leader import periodic
from controller.leader.context import Context
from controller.leader.election import Election
from controller.leader.fetchers import Fetchers
from controller.leader.function import secrets
from controller.leader.function.aliases import Aliases
from controller.leader.function.allocator import Allocator
from controller.leader.function.census import Census
from controller.leader.function.reconciler import FunctionReconciler
from controller.leader.function.routers import Routers
from controller.leader.function.scheduler import Scheduler
from controller.leader.function.teams import Teams
from controller.leader.function.verdicts import Verdicts
from controller.leader.node.drains import DrainSupport
from controller.leader.node.replicas import Replicas
from controller.leader.node.silence import Silence
from controller.leader.pod.adopter import Adopter
from controller.leader.pod.loader import Loader
from controller.leader.pod.pruner import Pruner
from controller.leader.pod.reconciler import PodReconciler
from controller.leader.pod.stager import Stager
from controller.leader.pod.watchdog import Watchdog
from controller.leader.pool import probes
from controller.leader.pool.fetcher_access import FetcherAccess
from controller.leader.pool.offboarding import Offboarding
from controller.leader.pool.reconciler import Pools
from controller.leader.pool.services import Services
from controller.problem import Problem
from controller.records import Environment, Key, Node, Pod, SocketEvent
from controller.records.failure import PodFailure
from controller.telemetry.recorder import Recorder
from shared import logs
from shared.wire import Json
from shared.yielding import yielding

log = logs.Log(__name__)

# For a clean stop. What is unfinished after these is discarded by the successor.
FINISH_LOADS, FLUSH = 3.0, 5.0
CATCH_UP = 5.0  # seconds that calls may wait for the cache of pods to show what the last leader did
LIST_NODES = 0.5


class Term:
    """It is also the state's `Effects`."""

    def __init__(self, caches: Caches, keyring: Keyring, recorder: Recorder, election: Election) -> None:
        self.state = LeaderState(caches.settings, election.term, self, election.handed_over)
        self._caches = caches
        self._election = election
        self._upkeep: list[asyncio.Task[None]] = []

        # No connection is kept: each pod is called once, and its address will be another's.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True, use_dns_cache=False),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        fetchers = Fetchers(keyring, self._session, election.epoch)
        gate = election.until_valid
        context = self._context = Context(self.state, caches, keyring, fetchers, recorder, gate)
        self._services = Services(context)
        self._functions = FunctionReconciler(context, self._services)
        self._adopter = Adopter(context, self._functions)
        self._pod_reconciler = PodReconciler(context, self._adopter, self._services)
        fetcher_access = FetcherAccess(caches, keyring)
        self._offboarding = Offboarding(caches, fetcher_access, context.gate)
        self._pools = Pools(context, fetcher_access, self._pod_reconciler.reconcile)
        self._loader = Loader(context, self._services.function_changed)
        self._pruner = Pruner(context)
        self._watchdog = Watchdog(context)
        self._routers = Routers(context)
        self._census = Census(context)
        self.allocator = Allocator(context, self._functions, self._census, self._routers.note)
        self.verdicts = Verdicts(context, self._functions)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Enters once the pods of earlier leaders are adopted, so no call starts a pod that it need not."""
        caches, context = self._caches, self._context
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._session)
            try:
                await asyncio.wait_for(caches.pods.catch_up(), CATCH_UP)
            except TimeoutError:
                log.warning("leading with a cache of pods that is behind the last leader's")
            with contextlib.suppress(TimeoutError):  # or a pod that is being moved would seem one too many
                await asyncio.wait_for(caches.nodes.synced(), LIST_NODES)
            stack.enter_context(caches.environments.listening(self._on_environment))
            stack.enter_context(caches.pods.listening(self._on_pod))
            stack.enter_context(caches.socket_events.listening(self._on_socket_event))
            stack.enter_context(caches.nodes.listening(self._on_node))
            stack.enter_context(caches.tenants.listening(self._on_tenant))
            await self._take_stock()

            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            work = [self._pools.run(), self._services.run(), self._functions.run(), self._pruner.run()]
            work += [Scheduler(context, self._functions).run(), Aliases(context, self._functions).run()]
            work += [DrainSupport(context).run(), Stager(context, self._loader.under_way).run()]
            work += [self._offboarding.run(), *periodic.all_of(context, self._functions)]
            work += [self._watchdog.run(), self._routers.run(), secrets.withdraw_deleted(context)]
            work += [self._census.run(), Silence(context).run(), Teams(context, self.verdicts).run()]
            if caches.settings.webhook_secret:
                work.append(keeper.Keeper(caches.api, caches.settings).run())
            if caches.settings.webhook_configuration:  # so the chart has installed us
                work.append(Replicas(context).run())
            self._upkeep = [tasks.create_task(job) for job in work]
            last = [tasks.create_task(self._pod_reconciler.run()), tasks.create_task(self._loader.run())]
            yield
            for task in (*self._upkeep, *last):
                task.cancel()

    async def probe(self) -> Json:
        return await probes.of_pools(self._session, self.state)

    async def _take_stock(self) -> None:
        caches = self._caches
        async for node in yielding(caches.nodes.items):
            self._on_node(None, caches.nodes.items.get(node))
        for environment in caches.environments.items.values():
            self._on_environment(None, environment)
        async for key in yielding(caches.pods.items):
            self._on_pod(None, caches.pods.items.get(key))
        async for event in yielding(caches.socket_events.items.values()):
            self._on_socket_event(None, event)
        async for pod in yielding(self.state.pods.values()):
            self._adopter.adopt_if_known(pod)

    def _on_environment(self, old: Environment | None, new: Environment | None) -> None:
        if new and self._caches.serves(new.key.namespace):
            self._pools.name_ignored(new)
            self._context.apply(spec_events.environment_seen, new)
        elif old:
            self._pools.queue.add(old.key)  # which asks the API server before it destroys anything

    def _on_tenant(self, old: str | None, new: str | None) -> None:
        for namespace in filter(None, (old, new)):
            for environment in self._caches.environments.items.values():
                if environment.key.namespace == namespace:
                    self._on_environment(environment, environment)
            self._functions.namespace_changed(namespace)
            self._offboarding.queue.add(namespace)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (new is None or (new.uid, new.environment) != (old.uid, old.environment)):
            self._context.apply(pod_events.removed, old.uid)
        if not (new and new.environment.name and self._caches.may_speak_for(new.key, new.environment)):
            return
        if new.uid in self.state.pods or self._caches.owns(new.environment.namespace, new.controller):
            self._context.apply(pod_events.seen, new)

    def _on_socket_event(self, old: SocketEvent | None, new: SocketEvent | None) -> None:
        observed = self._caches.pods.items.get(new.pod) if new else None
        if new and observed and (pod := self.state.pods.get(observed.uid)):
            self._context.apply(pod_events.socket_event, pod, new)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new:
            self._context.apply(node_events.seen, new)
        elif old:
            self._context.apply(node_events.removed, old.name)

    def eviction_asked(self, key: Key, uid: str) -> str:
        """Why that pod must stay for now, if it must."""
        observed = self._caches.pods.items.get(key)
        pod = self.state.pods.get(observed.uid) if observed and uid in ("", observed.uid) else None
        return self._context.apply(node_events.eviction_asked, pod) if pod else ""

    async def hand_over(self) -> None:
        """Leaves the cluster so that the successor finds every pod either loaded or unheld."""
        self.state.stopping = self.allocator.closing = True
        for task in self._upkeep:
            task.cancel()
        await self._loader.finish(FINISH_LOADS)
        await self._pod_reconciler.part(FLUSH)

    def holds_lease(self) -> bool:
        return self._election.valid()

    def load(self, load: Load) -> None:
        self._loader.start(load)

    def pod_changed(self, pod: PodState, delay: float) -> None:
        self._pruner.pod_changed(pod)
        self._loader.pod_changed(pod)
        if delay:
            self._pod_reconciler.queue.add_after(pod.observed.uid, delay)
        else:
            self._pod_reconciler.queue.add(pod.observed.uid)

    def pool_changed(self, pool: Pool) -> None:
        self._pools.queue.add(pool.key)

    def function_changed(self, function: FunctionState) -> None:
        self._functions.report_soon(function)

    def overdue(self, item: Specialization) -> None:
        self._watchdog.overdue(item)

    def failed(self, function: FunctionState, failure: PodFailure) -> None:
        self._context.recorder.crashed(function.spec, failure)

    def rolled_back(self, function: FunctionState, problem: Problem) -> None:
        self._context.recorder.rolled_back(function, problem)

    def retired(self, pod: PodState, reason: RetireReason) -> None:
        self._context.recorder.retired(pod, reason)
