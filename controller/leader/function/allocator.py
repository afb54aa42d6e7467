"""Turns a call into an address with a lease on it, and ends or extends such leases."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from controller.causes import Cause
from controller.core.events import call as call_events
from controller.core.events import pod as pod_events
from controller.core.function.places import Places
from controller.core.function.state import FunctionState, Waiter
from controller.core.resolve import Missing, NotOurs
from controller.kube.client import ApiError
from controller.leader.context import Context
from controller.leader.function import presence
from controller.leader.function.census import Census
from controller.leader.function.reconciler import FunctionReconciler
from controller.problem import Blocked, Owner, Problem
from controller.records import Key
from controller.records.versions import version_key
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


_HANDING_OVER = Problem(Cause.NO_LEADER, "the leader is handing over", Owner.PLATFORM)


class Deposed(Blocked):
    def __init__(self) -> None:
        super().__init__(_HANDING_OVER)


class Allocator:
    def __init__(
        self,
        context: Context,
        functions: FunctionReconciler,
        census: Census,
        note_caller: Callable[[str], None],
    ) -> None:
        self._note_caller = note_caller
        self.closing = False
        self._context = context
        self._state = context.state
        self._caches = context.caches
        self._functions = functions
        self._census = census
        self._places = Places(lambda: connections.waiting_places(context.state.settings.max_waiting))

    async def acquire(self, call: Call) -> str:
        namespace = self._state.settings.pool_namespace(call.key.namespace)
        while True:
            address = await self._lend(call)
            if presence.is_watched(self._context, namespace) or await self._is_still_there(call, address):
                return address
            if self.closing:
                raise Deposed

    async def _is_still_there(self, call: Call, address: str) -> bool:
        """If not, its lease is ended."""
        spec, there = self._caches.function(*call.target), False
        if not (spec and (item := self._state.function_or_blank(spec).by_address.get(address))):
            return False
        try:
            if not (there := await presence.confirm(self._context, item.pod)):
                self._context.apply(pod_events.missed, item.pod)
        finally:
            if not there:
                self._context.apply(call_events.release, spec.uid, address, call.caller)
        return there

    async def _lend(self, call: Call) -> str:
        key, uid = call.target
        self._note_caller(call.caller)
        function = self._caches.function(key, uid)
        if function and function.generation >= call.generation and call.uid in ("", function.origin[1]):
            self._caches.catalog.check_ours(function)
            if address := self._context.apply(call_events.lend, function, call.caller, call.fresh):
                tracing.event("GetFuncSvcFromCache")
                return address
        try:
            with self._places.take(call.key.namespace, call.key):
                return await self._cold_start(call)
        except Blocked as refusal:
            if not isinstance(refusal, NotOurs | Deposed):
                self._context.recorder.refused(key, refusal.problem)
            raise

    async def _cold_start(self, call: Call) -> str:
        began = self._context.clock()
        if not self._caches.functions.covers(call.key.namespace):
            raise NotOurs(call.key, "its namespace is not watched")
        tracing.event(
            "GetFuncSvc", {"function-name": call.key.name, "function-namespace": call.key.namespace}
        )
        try:
            function = await self._functions.sync(*call.target, call.generation)
        except ApiError as error:
            message = f"cannot look up Function {call.key}: {error}"
            raise Blocked(Problem(Cause.API_SERVER, message, Owner.PLATFORM)) from None
        if call.uid not in ("", function.spec.origin[1]):  # a version of a later Function of that name
            raise Missing("Function", call.key)
        if (inputs := function.wanted.inputs) and function.can_load and inputs.package.lacks_literal:
            await self._caches.with_literal(inputs)  # now, since a failure later would cost a pod
        await self._census.take(function)
        if self.closing:
            raise Deposed
        environment = function.spec.environment
        tracing.event(
            "waitForPod",
            {"environment-name": environment.name, "environment-namespace": environment.namespace},
        )
        address = await self._wait(function, call, began)
        tracing.event("getFuncSvcComplete", {"address": address})
        return address

    async def _wait(self, function: FunctionState, call: Call, began: float) -> str:
        apply, settings, spec = self._context.apply, self._state.settings, function.spec
        answers: list[str | Problem] = []
        answered = asyncio.Event()

        def answer(outcome: str | Problem) -> None:
            answers.append(outcome)
            answered.set()

        waiter = Waiter(answer, began, call.fresh, tracing.headers(), call.caller)
        apply(call_events.wait, function, waiter)
        try:
            await serving.pause(settings.pod_ready_timeout, until=answered)
            if not answers and function.loading:
                await serving.pause(settings.load_time(spec), until=answered)
        except asyncio.CancelledError:  # the caller has left, perhaps just as it was given a lease
            apply(call_events.cancel, function, waiter)
            if answers and isinstance(answers[0], str):
                apply(call_events.release, spec.uid, answers[0], call.caller)
            raise
        finally:
            given = function.by_address.get(answers[0]) if answers and isinstance(answers[0], str) else None
            self._context.recorder.waited(function, given, began, self._context.clock())
        outcome = answers[0] if answers else apply(call_events.timed_out, function, waiter)
        if isinstance(outcome, Problem):
            raise Deposed() if outcome is _HANDING_OVER else Blocked(outcome)
        return outcome

    def release(self, call: Call, address: str, caller: str) -> bool:
        """False if the address is not ours, here and in `tap`."""
        tracing.event("UnTapService")
        uid = self._uid(call)
        if call.version:
            uid = self._state.versions.get(uid, {}).get(call.version, "")
        return self._context.apply(call_events.release, uid, address, caller)

    def tap(self, call: Call, address: str, caller: str) -> bool:
        """A tap does not say which version it means."""
        tracing.event("TapService")
        self._note_caller(caller)
        uid, there = self._uid(call), self._state.own_pods.get(address)
        if there and there.function.origin[1] == uid:
            uid = there.function.uid
        return self._context.apply(call_events.tap, uid, address, caller)

    def _uid(self, call: Call) -> str:
        function = None if call.uid else self._caches.function(call.key, "")
        return function.uid if function else call.uid

    def close(self) -> None:
        """Sends the calls that still wait to the next leader."""
        self.closing = True
        for function in self._state.functions.values():
            function.refuse_waiters(_HANDING_OVER)
