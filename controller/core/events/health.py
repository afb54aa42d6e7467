"""Signs that a function's code is not well, short of a failed load."""

import math

from controller.causes import RetireReason
from controller.core.function import evidence, probation
from controller.core.function.state import FunctionState
from controller.core.pod.specialization import Specialization, State
from controller.core.state import LeaderState
from controller.records import Key

ASKING = 5.0  # seconds for which a retired pod stays, so that its fetcher can be asked
SLACK = 0.5  # a router's clock starts before its request arrives


def overran(state: LeaderState, function: FunctionState, item: Specialization, now: float) -> bool:
    """A call's time is up, and its code may still be running. False if that says nothing of the pod."""
    pod = item.pod
    streams = item.function.streaming or pod.work.websocket or (pod.work.sockets_ended and not pod.shared)
    if item.state is not State.SERVING or streams:
        return False
    item.revision.conduct.doubted_until = now + ASKING
    if pod.shared:  # which its ReplicaSet replaces first, for the sake of the other functions
        pod.spare = True
        pod.touch()
    else:
        function.retire(item, RetireReason.TIMED_OUT, now)
        pod.work.keep_until = max(pod.work.keep_until, now + ASKING)
    return True


def timeout_confirmed(state: LeaderState, now: float, item: Specialization) -> None:
    """The pod's fetcher answers, so it is not the node that is slow."""
    if (function := state.functions.get(item.function.uid)) and not function.removed:
        state.effects.failed(function, evidence.timed_out(function, item, now))


def inspected(state: LeaderState, now: float, item: Specialization, abandoned: float) -> None:
    """`abandoned` is the age of the oldest call that the runtime is still at although its caller has left."""
    item.pod.work.abandoned, conduct = abandoned > 0, item.revision.conduct
    if not (abandoned and (function := state.functions.get(item.function.uid))):
        return
    if conduct.first_answer >= now - abandoned - SLACK and function.up_to_date == 1:
        conduct.first_answer = math.inf  # that was a caller who gave up
    if abandoned >= item.pod.work.longest_timeout - SLACK and overran(state, function, item, now):
        timeout_confirmed(state, now, item)


def calls_counted(
    state: LeaderState, now: float, function: FunctionState, since: float, calls: float, errors: float
) -> None:
    probation.calls_counted(function, since, calls, errors)
    function.touch()


def secret_withdrawn(state: LeaderState, now: float, function: FunctionState, secret: Key) -> None:
    for item in list(function.serving):
        if secret in function.secrets_in(item):
            function.retire(item, RetireReason.SECRET_DELETED, now)
