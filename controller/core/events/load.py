"""The outcomes of loads."""

from controller.causes import Cause, RetireReason
from controller.core.function import evidence, probation, replacement
from controller.core.function.state import FunctionState
from controller.core.pod.leases import Leases
from controller.core.pod.occupancy import Shared
from controller.core.pod.specialization import Specialization, State
from controller.core.pool.state import Need
from controller.core.revision import Revision, Verdict
from controller.core.state import LeaderState, Load
from controller.problem import Problem

MOST_MOVES, WITHIN = 3, 300.0  # seconds, since some URLs never give the same bytes twice


def fetched(state: LeaderState, now: float, load: Load, content: str) -> None:
    """A tag or a URL that gives other code than before makes a new revision, with the same digest."""
    item, revision = load.specialization, load.specialization.revision
    revision.content = revision.content or content
    if revision.content == content or item.state is not State.LOADING:
        return
    function = state.functions[item.function.uid]
    function.moves = tuple(at for at in function.moves if now < at + WITHIN)
    if revision is function.fallback and function.last_good:  # whose code can no longer be had
        function.fallback = function.last_good.inputs = None
        function.retire(item, RetireReason.ROLLED_BACK, now)
    elif revision is function.target and len(function.moves) < MOST_MOVES:
        function.target = item.revision = Revision(revision.digest, revision.inputs, content)
        function.fallback, function.moves = None, (*function.moves, now)
        function.touch()


def succeeded(state: LeaderState, now: float, load: Load) -> None:
    new = load.specialization
    if new.state is not State.LOADING:
        return  # overtaken by a change, and on its way out
    function, took = state.functions[new.function.uid], now - new.began
    function.load_seconds = max(took, (took + (function.load_seconds or 0)) / 2)  # a slow one counts in full
    if load.need is Need.CALLERS:
        new.last_used = now
    if (
        new.revision.verdict is not Verdict.FAILED
        or new.revision.may_be_retried
        or new.revision is function.wanted
    ):
        if new.revision.evidence:
            evidence.review_kept(function.pool)
        new.revision.loaded(now)
    in_place = start_serving(function, new, now)
    if function.removed:
        function.retire(new, RetireReason.FUNCTION_REMOVED, now)
    while function.waiters and function.leases_left and new.lendable:
        if replacement.must_not_serve(function, new):
            break
        waiter, _ = function.waiters.popitem(last=False)
        new.grant(waiter.caller, now)
        function.index(new)
        waiter.answer(new.address)
    new.unpublished = load.need is Need.HEADROOM and function.published and not new.leases
    function.index(new)
    if not in_place:
        replacement.arrived(function, new, now)


def start_serving(function: FunctionState, new: Specialization, now: float) -> bool:
    """True if it takes the place of older code that served in the same shared pod."""
    previous, occupancy, in_place = function.by_address.get(new.address), new.pod.occupancy, False
    if previous and previous.pod is new.pod and isinstance(occupancy, Shared):
        in_place = previous.state is State.SERVING
        occupancy.overwrite(previous, now)
        new.leases, previous.leases = previous.leases, Leases()  # the calls that run there still count
        previous.state = State.RETIRED
        function.forget(previous)
    function.by_address[new.address] = new
    new.state, new.serving_since = State.SERVING, now
    replacement.review(function, new)
    if probation.advance(function, now):  # a failed target has loaded after all
        replacement.review_all(function, now)
    function.touch()
    new.pod.touch()
    return in_place


def failed(state: LeaderState, now: float, load: Load, problem: Problem) -> None:
    lost = load.specialization
    if lost.state is not State.LOADING:
        return
    function = state.functions[lost.function.uid]
    evidence.load_failed(function, lost, problem, now)
    function.retire(lost, RetireReason.LOAD_FAILED, now)
    if isinstance(shared := lost.pod.occupancy, Shared):
        shared.failed_load, shared.failed_at = lost, now
        overwritten = function.by_address.get(lost.address)
        if problem.cause is Cause.CHECK_FAILED and overwritten in function.serving and overwritten:
            function.retire(overwritten, RetireReason.ROLLED_BACK, now)
            function.replacements.append(replacement.Replacement(None, overwritten.last_used))


def checked_once_only(state: LeaderState, now: float, load: Load) -> None:
    """It has passed, and that was its pod's one call."""
    if (item := load.specialization).state is State.LOADING:
        item.revision.loaded(now)
        item.revision.conduct.first_answer = now
        state.functions[item.function.uid].retire(item, RetireReason.ONCE_ONLY, now)
