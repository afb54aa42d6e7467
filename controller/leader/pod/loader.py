"""Asks a pod's fetcher to load a function. Each load has its own task, which outlives its caller."""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Iterable

from controller.causes import Cause
from controller.core.events import load as load_events
from controller.core.pod import resizing
from controller.core.pod.specialization import Specialization, State
from controller.core.pod.state import PodState
from controller.core.state import Load
from controller.leader.context import Context
from controller.leader.fetchers import NoAnswer
from controller.leader.pod import check, orders
from controller.problem import Blocked, Owner, Problem
from controller.records import Key
from shared import protocol, tracing
from shared.errors import POD_FAULTS, one_line
from shared.wire import Malformed

RESIZE_TIMEOUT = 30.0


class Loader:
    def __init__(self, context: Context, served: Callable[[Key], None]) -> None:
        self._context = context
        self._served = served
        self._loads: dict[asyncio.Task[None], Load] = {}
        self._resizing: dict[PodState, asyncio.Event] = {}
        self._crash: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        """Owns the loads: it fails if one crashes, and ends them when it is cancelled."""
        try:
            await self._crash
        finally:
            for load in self._loads:
                load.cancel()

    async def finish(self, timeout: float) -> None:
        if self._loads:
            await asyncio.wait(self._loads, timeout=timeout)

    def pod_changed(self, pod: PodState) -> None:
        if changed := self._resizing.get(pod):
            changed.set()

    def under_way(self) -> Iterable[Load]:
        return self._loads.values()

    def start(self, load: Load) -> None:
        task = asyncio.create_task(self._load(load), context=contextvars.Context())
        self._loads[task] = load
        task.add_done_callback(self._ended)

    def _ended(self, load: asyncio.Task[None]) -> None:
        del self._loads[load]
        if not load.cancelled() and (error := load.exception()) and not self._crash.done():
            self._crash.set_exception(error)

    async def _load(self, load: Load) -> None:
        context, item, pod = self._context, load.specialization, load.specialization.pod.observed
        with tracing.span("coldstart/specialize", load.waiter.trace if load.waiter else {}):
            tracing.event(
                "foundPod", {"pod-name": pod.key.name, "pod-namespace": pod.key.namespace, "pod-ip": pod.ip}
            )
            if resizing.needs_memory_to_load(context.state.settings, item.pod, item.function):
                await self._until_resized(item)
            try:
                fetched = await self._order(load)
                if fetched.content:
                    context.apply(load_events.fetched, load, fetched.content)
                if await self._check(load) and item.function.once_only:
                    context.apply(load_events.checked_once_only, load)
            except Blocked as error:
                tracing.event("MarkSpecializationFailure")
                if item.state is State.LOADING:
                    context.recorder.load_failed(load, error.problem)
                context.apply(load_events.failed, load, error.problem)
                return
            tracing.event("specializedPod")
            now = context.clock()
            context.apply(load_events.succeeded, load)
            awaited = load.waiter is not None or bool(item.leases)
            await asyncio.sleep(0)  # the caller is answered first
            context.recorder.loaded(load, now, fetched.bytecode, awaited=awaited)
            self._served(item.function.key)

    async def _until_resized(self, item: Specialization) -> None:
        """If that cannot be done, the load goes ahead all the same: the function may fit."""
        pod = item.pod
        wanted = pod.observed.resources.overridden_by(item.function.resources).memory_limit
        changed = self._resizing[pod] = asyncio.Event()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RESIZE_TIMEOUT):
                    while pod.active and pod.observed.memory_limit < wanted and not resizing.problem(pod):
                        await changed.wait()
                        changed.clear()
        finally:
            del self._resizing[pod]

    async def _check(self, load: Load) -> bool:
        """Whether it was due, and so was sent."""
        item, spec = load.specialization, load.inputs.function
        due = (
            item.state is State.LOADING
            and not item.revision.has_loaded
            and self._context.state.settings.is_safe(spec)
        )
        if due and spec.check:
            await check.run(self._context.fetchers, item, spec.check)
        return due and spec.check is not None

    async def _order(self, load: Load) -> protocol.Fetched:
        context, pod, function = self._context, load.specialization.pod, load.inputs.function
        limit, fetchers = context.state.settings.load_time(function), context.fetchers
        token = function.keyspace and context.keyring.state_token(function.key.namespace, function.keyspace)
        to = fetchers.addressee(pod) if pod.observed.builtin_fetcher else None
        order = orders.load(
            await context.caches.with_literal(load.inputs), load.environment, to, limit, token
        )
        failed = f"Function {function.key} did not load in pod {pod.observed.key.name}"
        try:
            status, text = await fetchers.send(pod, order, limit)
        except NoAnswer as error:
            status, text = 502, f"its fetcher does not answer: {error}"
        except TimeoutError:
            raise Blocked(Problem(Cause.LOAD_TIMEOUT, f"{failed} within {limit:g} s")) from None
        if status != 200:
            message = f"{failed}: {one_line(text) or f'its fetcher answered {status}'}"
            denied = status == 403 and text.startswith(protocol.CANNOT_PULL)
            cause = Cause.PULL_DENIED if denied else Cause.LOAD_FAILED
            raise Blocked(Problem(cause, message, Owner.POD if status in POD_FAULTS else Owner.FUNCTION))
        with contextlib.suppress(Malformed):
            return protocol.Fetched.read(text.encode())
        return protocol.Fetched()
