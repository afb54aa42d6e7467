"""Taking over what an earlier leader left on a pod."""

from collections.abc import Mapping

from controller.causes import RetireReason
from controller.core import dispatch
from controller.core.events import load
from controller.core.function import evidence, replacement
from controller.core.function.state import FunctionState
from controller.core.pod.leases import lease_time
from controller.core.pod.specialization import Specialization
from controller.core.pod.state import Phase, PodState
from controller.core.revision import Revision, Verdict
from controller.core.state import LeaderState
from controller.records import Loaded, Pod
from controller.records.function import DEFAULT_FUNCTION_TIMEOUT
from controller.settings import Settings
from shared import labels
from shared.sockets import host_port


def adopt(state: LeaderState, now: float, pod: PodState, functions: Mapping[str, FunctionState]) -> None:
    """For a pod that is recorded as loaded. `functions` holds, by UID, those in it that we still serve."""
    observed, settings = pod.observed, state.settings
    if pod.phase is not Phase.INHERITED or not observed.loaded:
        return
    pod.adopt(max((item.spec.timeout for item in functions.values()), default=DEFAULT_FUNCTION_TIMEOUT))
    if not _is_as_recorded(observed, settings):
        pod.bury(RetireReason.RESTARTED, settings, now)
        return
    until = now + pod.work.longest_timeout
    if state.handed_over is None or any(record.uid not in functions for record in observed.loaded):
        pod.work.keep_until = until  # for calls that no untap may tell us of
    node = state.node(observed.node)
    pod.outdated = replacement.why_pod_is_outdated(pod, state.pool(observed.environment), node)
    for record in observed.loaded if pod.shared else observed.loaded[:1]:
        if function := functions.get(record.uid):
            spec, revision = function.spec, function.revision(record.revision, record.content)
            item = Specialization(pod, spec, revision, record.generation, record.address, now, last_used=now)
            item.unpublished = bool(function.published and spec.headroom and not observed.served)
            until = max(until, now + lease_time(spec))
            item.leases.inherit(_calls_left(state, item), until, counted=state.handed_over is not None)
            dispatch.install(function, item, now)
            replacement.follow_edit(function, item, None)
            _believe(function, item.revision, record, now)
            load.start_serving(function, item, now)
            replacement.find_again(function, now)
            if spec.once_only:  # it may have had its call
                function.retire(item, RetireReason.FUNCTION_CHANGED, now)
    if not pod.specializations:
        pod.drain(RetireReason.FUNCTION_REMOVED, settings, now)


def _calls_left(state: LeaderState, item: Specialization) -> int:
    """Unless the last leader has said, the pod is full until its fetcher or the untaps show otherwise."""
    if state.handed_over is None:
        return item.function.requests_per_pod
    return state.handed_over.get(item.pod.observed.uid, 0)


def calls_to_hand_over(state: LeaderState) -> dict[str, int] | None:
    """For the next leader. Of a shared pod, the most that one function has. None if we do not know."""
    if any(pod.phase is Phase.INHERITED and pod.observed.loaded for pod in state.pods.values()):
        return None
    calls = {
        uid: max(item.leases.total for item in pod.specializations)
        for uid, pod in state.pods.items()
        if pod.specializations
    }
    return {uid: count for uid, count in calls.items() if count}


def _believe(function: FunctionState, revision: Revision, record: Loaded, now: float) -> None:
    """A probation starts again. A failure that the Function's status tells of stands."""
    if not record.unproven:
        revision.verdict, revision.problem = Verdict.PROVEN, None
        function.last_good = function.last_good or revision
    elif revision.may_be_retried:
        revision.loaded(now)


def _is_as_recorded(pod: Pod, settings: Settings) -> bool:
    """Its runtime has not restarted, and each address is the pod's own or, in a mesh, its own Service's."""
    hosts = [*pod.ips, *[f"{pod.service.name}.{pod.service.namespace}"] * settings.enable_istio]
    addresses = [host_port(host, labels.RUNTIME_PORT) for host in hosts if pod.ip and pod.stamp]
    return all(record.address in addresses and record.restarts == pod.restarts for record in pod.loaded)


def recall_failure(state: LeaderState, now: float, pod: PodState, function: FunctionState | None) -> None:
    """For a pod that was kept for its log."""
    if pod.phase is not Phase.INHERITED or not (failure := pod.observed.failure):
        return
    pod.distrust()
    pod.bury(RetireReason.FENCED, state.settings, now)
    if function and (function.spec.uid, function.target.digest) == (failure.uid, failure.revision):
        known = function.target.evidence
        if not (known and known.failure.at > failure.at):
            evidence.note(function, function.target, pod, failure, min(failure.at, now))
