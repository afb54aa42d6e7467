"""How a new pod takes the place of an old one, from the first reason to the old pod's retirement.

1. `why_pod_is_outdated` and `why_outdated` give every reason. `follow_edit` says which edits are none.
2. `advance` opens a Replacement for each outdated pod. It is WANTED, so `demand` asks for a load.
3. `arrived` gives it the pod that has loaded. It is RECORDING, and both pods serve.
4. Once the cluster shows the new pod, `advance` retires the old one. While the new revision is on probation,
   it keeps the old one in RESERVE instead, and gives it back if that fails. So it does with a pod that is
   only being moved, for as long as that has a websocket.

Only a pod that `must_not_serve`, or that is only kept warm, retires before its replacement has loaded.
Replacements are not stored: a new leader finds them again from what the pods hold.
"""

import enum
import math
from dataclasses import dataclass

from controller.causes import DEPARTURES, RetireReason
from controller.core import migrations
from controller.core.function.state import FunctionState
from controller.core.node import NodeState
from controller.core.pod.specialization import Specialization, State
from controller.core.pod.state import PodState
from controller.core.pool.state import Pool
from controller.core.revision import Verdict
from controller.records import Function

LAST_LOOK = 5.0  # seconds for which a probation outlasts the arrival of each new pod
LONGEST_RESERVE = 10  # probations, for inputs that change so often that no revision is ever proven


class Progress(enum.Enum):
    WANTED = "wanted"
    RECORDING = "recording"
    RESERVE = "reserve"
    DONE = "done"


@dataclass(eq=False, slots=True)
class Replacement:
    old: Specialization | None  # None once it has retired ahead of its replacement
    last_used: float = 0  # of the pod that has retired
    new: Specialization | None = None
    deadline: float = math.inf  # for the old pod's time in reserve
    departing: bool = False  # the old pod must leave its node, which makes it urgent

    @property
    def doubled(self) -> bool:
        """Whether both pods are there."""
        return all(item and item.state is State.SERVING for item in (self.old, self.new))

    @property
    def counts(self) -> bool:
        """Whether the old pod, if it serves, counts against `concurrency`."""
        return not (self.doubled or self.silent)

    @property
    def silent(self) -> bool:
        """Whether the old pod is. It stays until it is replaced, since it may answer again."""
        return bool(
            self.old and self.old.state is State.SERVING and self.old.pod.outdated is RetireReason.SILENT
        )


# 1. The reasons


def why_pod_is_outdated(pod: PodState, pool: Pool, node: NodeState) -> RetireReason | None:
    """Whatever is in it. Such a pod is also the last choice for a load."""
    if pod.holding.silent or node.silent:
        return RetireReason.SILENT
    if node.sends_away(pod):
        return RetireReason.CORDONED
    if pod.evicted_at:
        return RetireReason.EVICTED
    if pod.work.hung_by:
        return RetireReason.TIMED_OUT
    environment = pool.environment
    if environment and not environment.error and environment.runtime_hash != pod.observed.runtime_hash:
        return RetireReason.ENVIRONMENT_CHANGED
    if pod.work.crowded:
        return RetireReason.CROWDED
    # A shared pod that left its ReplicaSet for a cordon has a replacement, even if the node is uncordoned.
    # One that left for a new template serves on, as every loaded pod does through an upgrade.
    return RetireReason.SURPLUS if pod.shared and pod.spare and not pool.is_old(pod) else None


def why_outdated(function: FunctionState, item: Specialization) -> RetireReason | None:
    if function.rolled_back:
        if item.revision is function.wanted:
            return item.pod.outdated
        return RetireReason.ROLLED_BACK if item.revision.verdict is Verdict.FAILED else RetireReason.REFRESHED
    if item.generation != function.spec.generation:
        return RetireReason.FUNCTION_CHANGED
    # A Package that is being built, or is broken, has changed. A deleted one has not.
    changed = function.unresolved and not function.unresolved.is_missing
    if changed or (function.target.inputs and item.revision is not function.target):
        return RetireReason.REFRESHED
    return item.pod.outdated


def must_not_serve(function: FunctionState, item: Specialization) -> bool:
    """No call gets the old code after an `immediate` edit, or code that has failed while other can be had."""
    if function.removed or (item.generation != function.spec.generation and not function.safe):
        return True
    others = function.rolled_back or function.up_to_date
    return bool(others) and item.revision.verdict is Verdict.FAILED and item.revision is not function.wanted


def review(function: FunctionState, item: Specialization) -> None:
    item.outdated = why_outdated(function, item)
    function.index(item)


def follow_edit(function: FunctionState, item: Specialization, previous: Function | None) -> None:
    """A pod takes on the new generation, unless the edit has changed what it was loaded from.

    `previous` is the spec before the edit. A new leader does not know it.
    """
    before = item.generation, item.revision
    if _holds_target(function, item):
        if item.revision.has_loaded and not function.target.has_loaded:  # the same code, by another digest
            function.target.verdict, function.target.conduct = item.revision.verdict, item.revision.conduct
        item.generation, item.revision = function.spec.generation, function.target
    elif previous and item.generation == previous.generation and not _changes_code(function, previous, item):
        item.generation = function.spec.generation
    item.follow(function.spec)
    if before != (item.generation, item.revision) or function.spec.timeout < item.pod.work.longest_timeout:
        item.pod.touch()


def _holds_target(function: FunctionState, item: Specialization) -> bool:
    inputs, digest = function.target.inputs, item.revision.digest
    if inputs is None or function.unresolved:
        return False
    if digest == inputs.revision:  # unless its tag has moved since
        return item.revision is function.target or item.revision.content == function.target.content
    # A shared pod's files are named after the digest, so there it must be the very same.
    if digest == inputs.revision_if_following and not item.pod.shared:
        return True
    return item.generation == function.spec.generation and digest == migrations.first_digest(inputs)


def _changes_code(function: FunctionState, previous: Function, item: Specialization) -> bool:
    spec, held, target = function.spec, item.revision.inputs, function.target.inputs
    if spec.references != previous.references:
        return True
    # `fission fn update --code` edits the Package first, and then only this reference to it.
    repointed = (spec.package, spec.package_version) != (previous.package, previous.package_version)
    return repointed and not (held and target and not function.unresolved and held.code == target.code)


def review_all(function: FunctionState, now: float) -> None:
    """For when another revision is wanted. A load of an earlier one goes on if it is the only progress that
    there is, or inputs that keep changing would hold the rollout back for good."""
    for item in [*function.loading, *function.serving]:
        review(function, item)
    for item in list(function.loading):
        needless = item.revision not in (function.wanted, function.target) and function.up_to_date
        if (must_not_serve(function, item) or needless) and not item.pod.shared:
            reason = RetireReason.FUNCTION_REMOVED if function.removed else RetireReason.FUNCTION_CHANGED
            function.retire(item, reason, now)


# 2 and 4. Opening and ending


def advance(function: FunctionState, now: float) -> None:
    if not (function.outdated or function.replacements or len(function.serving) > function.spec.concurrency):
        return
    for item in list(function.outdated) if function.kept_warm else ():
        function.retire(item, item.outdated or RetireReason.IDLE, now)  # so that it holds nothing up
    _open(function)
    done = []
    for replacement in function.replacements:
        if replacement.old:
            replacement.departing = replacement.old.pod.outdated in DEPARTURES
        old, progress = replacement.old, _step(function, replacement, now)
        if old and old.reserve != (progress is Progress.RESERVE):
            old.reserve = not old.reserve
            function.index(old)
            old.pod.touch()
        if progress is Progress.DONE:
            done.append(replacement)
    _drop(function, done)
    _keep_within_limits(function, now)


def _open(function: FunctionState) -> None:
    known = {replacement.old for replacement in function.replacements}
    function.replacements += [Replacement(item) for item in function.outdated if item not in known]


def _step(function: FunctionState, replacement: Replacement, now: float) -> Progress:
    if replacement.new and replacement.new.state is not State.SERVING:
        replacement.new = None
    old, new = replacement.old, replacement.new
    if old is None:
        return Progress.WANTED
    if old not in function.outdated or not old.outdated:  # it has gone, or is wanted again
        if new and new.outdated and old in function.serving:
            function.retire(new, new.outdated, now)
        return Progress.DONE
    if not must_not_serve(function, old):
        if new is None or not _is_recorded(new):
            return Progress.RECORDING if new else Progress.WANTED
        if _moves_with_stream(old):
            return Progress.RESERVE
        if _is_worth_keeping(function, old, new) and now < replacement.deadline:
            replacement.deadline = min(
                replacement.deadline, now + LONGEST_RESERVE * function.settings.probation
            )
            return Progress.RESERVE
    function.retire(old, old.outdated, now)
    replacement.old, replacement.last_used = None, old.last_used
    if new:
        _inherit_last_use(function, new, old.last_used)
    for earlier in function.replacements:  # it may itself have been about to replace a pod
        if earlier.new is old:
            earlier.new = new
            return Progress.DONE
    return Progress.DONE if new or function.spec.once_only else Progress.WANTED


def _is_recorded(new: Specialization) -> bool:
    """Then a new leader would adopt it, and it is in the function's Service. A shared pod is in no Service,
    and may have no room for the record."""
    recorded = (record.uid == new.function.uid for record in new.pod.observed.loaded)
    return new.pod.observed.ready and (new.pod.shared or any(recorded))


def _moves_with_stream(old: Specialization) -> bool:
    """It is for whoever evicts the pod to end that."""
    moves = old.outdated in (RetireReason.CORDONED, RetireReason.EVICTED, RetireReason.CROWDED)
    return moves and old.holds_stream


def _is_worth_keeping(function: FunctionState, old: Specialization, new: Specialization) -> bool:
    on_probation = function.safe and old.revision.verdict is Verdict.PROVEN is not new.revision.verdict
    return on_probation and not (old.pod.outdated or function.spec.once_only)


def _keep_within_limits(function: FunctionState, now: float) -> None:
    """It may have been edited to fewer pods than it had."""
    if function.up_to_date >= function.most_pods and function.unreplaced == len(function.replacements):
        for item in list(function.outdated):  # it has all the pods that it may have without them
            function.retire(item, item.outdated or RetireReason.SURPLUS, now)
    while function.pod_count > function.spec.concurrency:
        paired = {replacement.old for replacement in function.replacements if not replacement.counts}
        counted = [item for item in function.serving if item not in paired]
        least_useful = min(counted, key=lambda item: (not item.outdated, item.last_used))
        function.retire(least_useful, RetireReason.FUNCTION_CHANGED, now)
    retired = _already_retired(function)
    _drop(function, retired[: max(0, len(retired) + function.pod_count - function.most_pods)])


def drop_idle(function: FunctionState, now: float) -> None:
    """A pod that would have been reaped by now needs no replacement."""
    retired = _already_retired(function)
    unretained = retired[: max(0, len(retired) - function.spec.retain_pods)]
    _drop(function, [item for item in unretained if now >= item.last_used + function.idle_timeout])


def _already_retired(function: FunctionState) -> list[Replacement]:
    """The one that was used last comes last."""
    return sorted((item for item in function.replacements if not item.old), key=lambda item: item.last_used)


def _drop(function: FunctionState, replacements: list[Replacement]) -> None:
    if dropped := set(replacements):
        function.replacements = [item for item in function.replacements if item not in dropped]


# 3. The new pod


def arrived(function: FunctionState, new: Specialization, now: float) -> None:
    """It has loaded, and any waiters have taken their leases on it."""
    if must_not_serve(function, new):
        return
    if retired := _already_retired(function):
        _drop(function, retired[-1:])
        new.unpublished = False
        _inherit_last_use(function, new, retired[-1].last_used)
        return
    # A pod that waiters have just taken shows that the function needs one more, if it may have one.
    _open(function)
    needed = new.leases and function.pod_count <= function.most_pods
    if (
        needed and not any(item.silent and not item.new for item in function.replacements)
    ) or new.pod.outdated:
        return
    waiting = {item.old: item for item in function.replacements if item.old and not item.new}
    # One that was outdated while it loaded is still a step ahead of those before it.
    behind = [old for old in waiting if not new.outdated or _precedes(old, new)]
    if behind:
        old = max(
            behind,
            key=lambda item: (item.pod.holding.silent, item.pod.outdated in DEPARTURES, item.last_used),
        )
        waiting[old].new = new
        new.revision.conduct.doubt(now + min(LAST_LOOK, function.settings.probation))
        new.unpublished = old.unpublished and not new.leases
        function.index(new)


def _precedes(old: Specialization, new: Specialization) -> bool:
    """Adopted pods all began at once, but one that is proven came before one that is not."""
    proven_first = old.revision.verdict is Verdict.PROVEN is not new.revision.verdict
    return old.revision is not new.revision and (proven_first or old.began < new.began)


def find_again(function: FunctionState, now: float) -> None:
    """For a new leader: finds the pod that each one in reserve was replaced by."""
    paired = {replacement.new for replacement in function.replacements}
    moving = any(map(_moves_with_stream, function.outdated))
    for item in [item for item in function.serving if item not in paired] if function.outdated else ():
        if item.revision.verdict is Verdict.PROBATION or (moving and not item.outdated):
            arrived(function, item, now)


def _inherit_last_use(function: FunctionState, new: Specialization, at: float) -> None:
    """A replacement falls idle when the pod that it replaces would have."""
    new.last_used = max(new.last_used, at)
    function.index(new)
