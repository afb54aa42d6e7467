"""Turns a call into an address with a lease on it, and ends or extends such leases."""

import asyncio
import time
from dataclasses import dataclass

from controller.caches import Caches
from controller.causes import Cause
from controller.core import demand, on_call
from controller.core.errors import Blocked, Missing, NotOurs
from controller.core.function_state import FunctionState, Waiter
from controller.core.places import Places
from controller.core.state import LeaderState
from controller.kube.client import ApiError
from controller.leader.function.reconciler import FunctionReconciler
from controller.records import Key
from controller.records.versions import version_key
from controller.telemetry.recorder import Recorder
from shared import connections, serving, tracing


@dataclass(slots=True)
class Call:
    """Which Function a caller means. What is loaded comes from the stored Function alone."""

    key: Key
    uid: str
    generation: int = 0
    fresh: bool = False
    caller: str = ""  # its IP address
    version: str = ""

    @property
    def target(self) -> tuple[Key, str]:
        """The key and UID to look up. A caller does not know a version's UID."""
        return (version_key(self.key, self.version), "") if self.version else (self.key, self.uid)


class Deposed(Blocked):
    def __init__(self) -> None:
        super().__init__(503, Cause.NO_LEADER, "the leader is handing over", retry_after=1)


class Allocator:
    def __init__(
        self, state: LeaderState, caches: Caches, functions: FunctionReconciler, recorder: Recorder
    ) -> None:
        self.closing = False
        self._state = state
        self._caches = caches
        self._functions = functions
        self._recorder = recorder
        self._places = Places(lambda: connections.waiting_places(state.settings.max_waiting))

    async def acquire(self, call: Call) -> str:
        key, uid = call.target
        function = self._caches.function(key, uid)
        if function and function.generation >= call.generation and call.uid in ("", function.origin[1]):
            self._caches.catalog.check_ours(function)
            if address := on_call.lend(
                self._state, function, time.monotonic(), call.caller, fresh=call.fresh
            ):
                tracing.event("GetFuncSvcFromCache")
                return address
        try:
            with self._places.take(call.key.namespace, call.key):
                return await self._cold_start(call)
        except Blocked as refusal:
            if not isinstance(refusal, NotOurs | Deposed):
                self._recorder.refused(key, refusal)
            raise

    async def _cold_start(self, call: Call) -> str:
        began = time.monotonic()
        if not self._caches.functions.covers(call.key.namespace):
            raise NotOurs(call.key, "its namespace is not watched")
        tracing.event(
            "GetFuncSvc", {"function-name": call.key.name, "function-namespace": call.key.namespace}
        )
        try:
            function = await self._functions.sync(*call.target, call.generation)
        except ApiError as error:
            raise Blocked(503, Cause.API_SERVER, f"cannot look up Function {call.key}: {error}") from None
        if call.uid not in ("", function.spec.origin[1]):  # a version of a later Function of that name
            raise Missing("Function", call.key)
        if function.target and function.target.package.lacks_literal:
            await self._caches.with_literal(function.target)  # now, since a failure later would cost a pod
        if self.closing:
            raise Deposed
        environment = function.spec.environment
        tracing.event(
            "waitForPod",
            {"environment-name": environment.name, "environment-namespace": environment.namespace},
        )
        address = await self._wait(function, call, began)
        if (item := function.by_address.get(address)) and item.serving_since < began:
            self._recorder.queued(function.spec, time.monotonic() - began)
        tracing.event("getFuncSvcComplete", {"address": address})
        return address

    async def _wait(self, function: FunctionState, call: Call, began: float) -> str:
        state, spec = self._state, function.spec
        answers: list[str | Blocked] = []
        answered = asyncio.Event()

        def answer(outcome: str | Blocked) -> None:
            answers.append(outcome)
            answered.set()

        waiter = Waiter(answer, began, call.fresh, tracing.headers(), call.caller)
        on_call.wait(state, function, waiter, time.monotonic())
        try:
            await serving.pause(state.settings.pod_ready_timeout, until=answered)
            if not answers and function.loading:
                await serving.pause(state.settings.load_time(spec), until=answered)
        except asyncio.CancelledError:  # the caller has left, perhaps just as it was given a lease
            on_call.cancel(state, function, waiter, time.monotonic())
            if answers and isinstance(answers[0], str):
                on_call.release(state, spec.uid, answers[0], time.monotonic(), call.caller)
            raise
        if not answers:
            on_call.cancel(state, function, waiter, time.monotonic())
            raise self._timed_out(function)
        if isinstance(answers[0], Blocked):
            raise answers[0].with_traceback(None)
        return answers[0]

    def _timed_out(self, function: FunctionState) -> Blocked:
        state, spec = self._state, function.spec
        if error := function.unresolved or function.backoff.error:
            return error.with_traceback(None)
        late = f"Function {spec.key} got no pod within {state.settings.pod_ready_timeout:g} s"
        if not (function.leases_left and demand.room(function, state.limits(function))):
            limit = f"it is at its concurrency limit of {spec.concurrency}"
            return Blocked(429, Cause.CONCURRENCY, f"{late}: {limit}", retry_after=1)
        if (pool := state.pools.get(spec.environment)) and (obstacle := pool.obstacle or pool.limited):
            return Blocked(504, obstacle.cause, f"{late}: {obstacle.message}")
        return Blocked(
            504, Cause.EMPTY_POOL, f"{late}: no pod of Environment {spec.environment} became ready"
        )

    def release(self, call: Call, address: str, caller: str) -> bool:
        """False if the address is not ours, here and in `tap`."""
        tracing.event("UnTapService")
        uid = self._uid(call)
        if call.version:
            uid = self._state.versions.get(uid, {}).get(call.version, "")
        return on_call.release(self._state, uid, address, time.monotonic(), caller)

    def tap(self, call: Call, address: str, caller: str) -> bool:
        """A tap does not say which version it means."""
        tracing.event("TapService")
        state, uid, now = self._state, self._uid(call), time.monotonic()
        candidates = (uid, *state.versions.get(uid, {}).values())
        return sum(on_call.tap(state, each, address, now, caller) for each in candidates) > 0

    def _uid(self, call: Call) -> str:
        function = None if call.uid else self._caches.function(call.key, "")
        return function.uid if function else call.uid

    def close(self) -> None:
        """Sends the calls that still wait to the next leader."""
        self.closing = True
        for function in self._state.functions.values():
            if function.waiters:
                function.refuse_waiters(Deposed())
