"""The outcomes of loads."""

from controller.causes import Cause, RetireReason
from controller.core import evidence
from controller.core.demand import Need
from controller.core.errors import Blocked
from controller.core.function_state import FunctionState
from controller.core.pod_state import PodState, Specialization, State
from controller.core.state import LeaderState, Load

EARLY = 60.0  # seconds after its load within which a crash counts as a failure of that load


def succeeded(state: LeaderState, load: Load, now: float) -> None:
    new = load.specialization
    if new.state is not State.LOADING:
        return  # overtaken by a change, and on its way out
    function = state.functions[new.function.uid]
    replaces_in_place = start_serving(function, new, now)
    if load.need is Need.CALLERS:
        new.inherit_last_use(now)
    if new.revision == function.revision:
        function.backoff.succeeded()
        evidence.forget_failed_load(state, function)
    took = now - new.began
    function.load_seconds = max(took, (took + (function.load_seconds or 0)) / 2)  # a slow one counts in full
    while function.waiters and function.leases_left and new.lendable:
        waiter, _ = function.waiters.popitem(last=False)
        new.grant(waiter.caller, now)
        waiter.answer(new.record.address)
    new.set_standby(load.need is Need.HEADROOM and function.published and not new.leases)
    if not replaces_in_place:
        _choose_predecessor(state, function, new)
    state.effects.pod_changed(new.pod)
    state.effects.function_changed(function)
    state.reconcile(function, now)


def start_serving(function: FunctionState, new: Specialization, now: float) -> bool:
    """True if it takes the place of older code that served in the same shared pod."""
    previous = function.by_address.get(new.record.address)
    in_place = previous is not None and previous.pod is new.pod and previous.state is State.SERVING
    if previous and previous.pod is new.pod:
        new.pod.supersede(previous, now)
        new.take_over_leases(previous)
        previous.retire()
        function.forget(previous)
    function.by_address[new.record.address] = new
    new.start_serving(now)
    if new.revision == function.revision:
        function.loaded_revision = new.revision
    return in_place


def _choose_predecessor(state: LeaderState, function: FunctionState, new: Specialization) -> None:
    if function.vacancies:
        new.inherit_last_use(function.vacancies.pop())
        new.set_standby(False)
        return
    # A pod that waiters have just taken shows that the function needs one more, if it may have one.
    needed_as_well = new.leases and function.pod_count <= state.limits(function).pods
    unreplaced = [old for old in function.outdated if old not in function.handovers]
    if unreplaced and not needed_as_well and new not in function.outdated:
        old = max(unreplaced, key=lambda old: old.last_used)
        function.handovers[old] = new
        new.set_standby(old.standby and not new.leases)


def failed(state: LeaderState, load: Load, error: Blocked, now: float, unix_now: float) -> None:
    """An error with a status from 500 up is the pod's or the fetcher's own."""
    lost = load.specialization
    if lost.state is not State.LOADING:
        return
    evidence.load_failed(state, lost, error, now, unix_now)
    _count_failure(state, lost, error, now)
    state.retire([lost], RetireReason.LOAD_FAILED, now)


def crashed(state: LeaderState, pod: PodState, now: float) -> None:
    """Its runtime has ended. Unless a call may be to blame, that counts as a failed load."""
    for item in pod.specializations:
        uncalled = item.state is State.SERVING and item.last_used < item.serving_since
        if item.state is State.LOADING or (uncalled and now < item.serving_since + EARLY):
            what = f"Function {item.function.key} did not load in pod {pod.observed.key.name}"
            message = f"{what}: its runtime crashed"
            _count_failure(state, item, Blocked(502 if pod.shared else 422, Cause.LOAD_FAILED, message), now)


def _count_failure(state: LeaderState, lost: Specialization, error: Blocked, now: float) -> None:
    function = state.functions[lost.function.uid]
    if lost.revision == function.revision:
        others = (item for item in (*function.serving, *function.loading) if item is not lost)
        alone = not any(map(function.vouches_for_target, others))
        function.backoff.failed(error, now, functions_fault=alone and error.status < 500)
        state.effects.function_changed(function)
