"""Signs that a function's code is not well, short of a failed load."""

import math

from controller.causes import RetireReason
from controller.core.function import evidence, probation
from controller.core.function.calls import Counted
from controller.core.function.state import FunctionState
from controller.core.pod.leases import lease_time
from controller.core.pod.specialization import Specialization, State
from controller.core.revision import Verdict
from controller.core.state import LeaderState
from controller.records import Key
from shared.protocol import Inspected

ASKING = 5.0  # seconds for which a retired pod stays, so that its fetcher can be asked
SLACK = 0.5  # a router's clock starts before its request arrives


def untapped_late(state: LeaderState, function: FunctionState, item: Specialization, now: float) -> None:
    """Nobody is blamed before its fetcher has been asked. Whatever that says, a probation starts again, and
    lasts until the pod's other calls have ended."""
    is_proven = item.revision.verdict is Verdict.PROVEN
    if is_proven and item.leases and _is_watched(item) and not item.function.streaming:
        state.effects.overdue(item)  # it serves on meanwhile, since it may be the only way back
    elif item.overdue or lease_overran(state, function, item, now):
        item.overdue = True
        item.revision.conduct.doubt(now + max(state.settings.probation, lease_time(item.function)))
        item.pod.work.keep_until = max(item.pod.work.keep_until, now + ASKING)
        state.effects.overdue(item)


def lease_overran(state: LeaderState, function: FunctionState, item: Specialization, now: float) -> bool:
    """Or only its untap is late. So the way back to good code stays until its fetcher sees a hang."""
    irreplaceable = item.revision is function.last_good is not function.target and not function.fallback
    stays = (irreplaceable or item.reserve) and _is_watched(item)
    return not stays and _overran(state, function, item, now)


def _is_watched(item: Specialization) -> bool:
    return item.pod.observed.builtin_fetcher and not item.pod.shared


def _overran(state: LeaderState, function: FunctionState, item: Specialization, now: float) -> bool:
    """A call's time is up, and its code may still be running. False if that says nothing of the pod."""
    pod = item.pod
    streams = item.function.streaming or pod.work.websocket or (pod.work.sockets_ended and not pod.shared)
    if item.state is not State.SERVING or streams:
        return False
    if pod.work.hung_by not in ("", item.function.uid):  # so this call only waited behind another's
        return False
    item.revision.conduct.doubt(now + ASKING)
    pod.work.hung_by = item.function.uid
    if pod.shared:  # which is replaced first, for the sake of the other functions
        pod.touch()
    else:
        function.retire(item, RetireReason.TIMED_OUT, now)
        pod.work.keep_until = max(pod.work.keep_until, now + ASKING)
    return True


def overrun_checked(
    state: LeaderState, now: float, item: Specialization, leases: int, found: Inspected
) -> None:
    """The pod had so many leases as its fetcher was asked. Retire it if it has served on, then judge it."""
    if not item.overdue and (found.abandoned or not _has_lost_an_untap(leases, found)):
        function = state.functions.get(item.function.uid)
        item.overdue = function is not None and lease_overran(state, function, item, now)
    if item.overdue and (found.abandoned or not _may_be_blameless(state, now, item, leases, found)):
        item.overdue = False
        _timed_out(state, now, item)


def _has_lost_an_untap(leases: int, found: Inspected) -> bool:
    """An untap names no call, so after a lost one it may be that of a later call, which ended in time."""
    return found.calls is not None and leases > found.calls


def _may_be_blameless(
    state: LeaderState, now: float, item: Specialization, leases: int, found: Inspected
) -> bool:
    """Whether the untap may have been late for another reason than a slow call."""
    pod, node = item.pod, state.nodes.get(item.pod.observed.node)
    others_are_open = found.calls is None and leases > 0  # without a count, the last lease's untap decides
    # Where there may be two leaders, each gets untaps of the other's.
    may_have_rival = not state.may_claim or (state.handed_over is None and pod.holding.term != state.term)
    node_was_slow = node is not None and now < node.missed_at + lease_time(item.function)
    return _has_lost_an_untap(leases, found) or others_are_open or may_have_rival or node_was_slow


def _timed_out(state: LeaderState, now: float, item: Specialization) -> None:
    if (function := state.functions.get(item.function.uid)) and not function.removed:
        function.calls.timeouts += 1
        state.effects.failed(function, evidence.timed_out(function, item, now))


def inspected(
    state: LeaderState, now: float, item: Specialization, abandoned: float, awaited: bool = False
) -> None:
    """`abandoned` is the age of the oldest call that the runtime is still at although its caller has left."""
    work, conduct = item.pod.work, item.revision.conduct
    work.abandoned, work.awaited = abandoned > 0, awaited
    if not (abandoned and (function := state.functions.get(item.function.uid))):
        return
    if item.first_answer >= now - abandoned - SLACK:  # that was a caller who gave up
        if conduct.first_answer == item.first_answer:
            conduct.first_answer = math.inf
        item.first_answer = math.inf
    if abandoned >= work.longest_timeout - SLACK and _overran(state, function, item, now):
        _timed_out(state, now, item)


def calls_counted(
    state: LeaderState, now: float, function: FunctionState, since: float, counted: Counted
) -> None:
    if since > -math.inf or counted.calls <= function.calls.leased + function.leases:  # else not of this term
        function.calls.count(counted, function.wanted, since, now)
    if function.safe and function.serving:
        probation.calls_counted(function, since, counted.calls, counted.errors, now)
        function.touch()


def secret_withdrawn(state: LeaderState, now: float, function: FunctionState, secret: Key) -> None:
    for item in list(function.serving):
        if secret in function.secrets_in(item):
            function.retire(item, RetireReason.SECRET_DELETED, now)
