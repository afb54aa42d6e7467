"""Answers `warmpool wait`: the condition Serving, of the objects that are stored as it asks."""

import contextlib
from dataclasses import dataclass

from controller.causes import Cause
from controller.core.events import spec as spec_events
from controller.core.function import status
from controller.core.resolve import NotOurs
from controller.kube.client import ApiError
from controller.leader.context import Context
from controller.leader.function.reconciler import FunctionReconciler
from controller.problem import Blocked
from controller.records import Key, Readiness
from controller.records.versions import split
from shared import settings
from shared.errors import Refusal


@dataclass
class Verdicts:
    _context: Context
    _functions: FunctionReconciler

    async def ask(self, key: Key) -> dict[str, str]:
        condition = await self._condition(key)
        return {field: getattr(condition, field) for field in ("status", "reason", "message", "revision")}

    async def _condition(self, key: Key) -> Readiness:
        """The caches may lag, so they can only say "not yet". Any other answer is checked by reading."""
        _check_names(key)
        try:
            if not self._context.caches.functions.covers(key.namespace):
                raise NotOurs(key, "its namespace is not watched")
            with contextlib.suppress(Blocked):
                if (condition := await self._try(key)).status == "Unknown":
                    return condition
            await self._context.caches.refresh(key)
            return await self._try(key)
        except Blocked as refusal:
            return Readiness("False", refusal.problem.cause.camel_case, 0, "", refusal.problem.message)
        except ApiError as error:
            return Readiness("Unknown", Cause.API_SERVER.camel_case, 0, "", str(error))

    async def _try(self, key: Key) -> Readiness:
        function = await self._functions.sync(key, "")
        self._context.apply(spec_events.trial_asked, function)
        return status.answer(function, self._context.clock())


def _check_names(key: Key) -> None:
    function, version = split(key)
    try:
        names = settings.namespace_name(key.namespace), settings.object_name(function.name)
        settings.object_name(version)
    except ValueError as error:
        raise Refusal(400, f"the name of the namespace or the function {error}") from None
    if not all(names):
        raise Refusal(400, "it needs a namespace and a function")
