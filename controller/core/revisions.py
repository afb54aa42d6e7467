"""Which of a function's pods survive an edit.

A pod's record names the latest generation that it is fit for. An edit that does not change what the pod was
loaded from moves that forward. A pod that is left behind is *superseded*.
"""

from controller.causes import RetireReason
from controller.core import evidence
from controller.core.function_state import FunctionState
from controller.core.pod_state import Specialization, State
from controller.core.state import LeaderState
from controller.records import Function


def carry_over(
    state: LeaderState, function: FunctionState, item: Specialization, previous: Function | None
) -> None:
    """`previous` is the spec before the edit. A new leader does not know it."""
    spec, target, generation = function.spec, function.target, item.record.generation
    record = item.record
    if target and target.is_held_by(item.revision, generation):
        item.confirm(target)
        if item.state is State.SERVING:  # as after a change is rolled back
            function.loaded_revision = target.revision
            if function.evidence and function.evidence.failure.revision != target.revision:
                evidence.forget_failed_load(state, function)
    elif previous and generation == previous.generation and not _supersedes(function, previous, item):
        item.follow(spec, fit=True)
    else:
        item.follow(spec, fit=False)
    if (previous and previous.generation != spec.generation) or item.record != record:
        state.effects.pod_changed(item.pod)


def _supersedes(function: FunctionState, previous: Function, item: Specialization) -> bool:
    spec, target = function.spec, function.target
    if spec.references != previous.references:
        return True
    # `fission fn update --code` edits the Package first, and then only this reference to it.
    repointed = (spec.package, spec.package_version) != (previous.package, previous.package_version)
    return repointed and not (target and target.code == item.code)


def retire_superseded(
    state: LeaderState, function: FunctionState, items: list[Specialization], now: float, *, all_of_them: bool
) -> None:
    """Those that serve leave a vacancy each, so that the function is loaded again without a call."""

    def must_go(item: Specialization) -> bool:
        superseded = item.record.generation != function.spec.generation
        if all_of_them or (superseded and not function.safe):
            return True
        # A load that nobody needs is given up. In a shared pod it would take effect all the same.
        stale = superseded or (item.revision != function.revision and not function.waiters)
        return item.state is State.LOADING and stale and not item.pod.shared

    going = list(filter(must_go, items))
    if not function.spec.once_only:
        replaced = function.handovers.keys()
        function.vacancies += [i.last_used for i in going if i.state is State.SERVING and i not in replaced]
        function.vacancies.sort()
    state.retire(going, RetireReason.FUNCTION_CHANGED, now)
    state.reconcile(function, now)
