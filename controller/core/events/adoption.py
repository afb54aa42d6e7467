"""Taking over what an earlier leader left on a pod."""

from collections.abc import Mapping

from controller.causes import RetireReason
from controller.core import dispatch
from controller.core.events import load
from controller.core.function import evidence, replacement
from controller.core.function.state import FunctionState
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
    pod.adopt(max((item.spec.timeout for item in functions.values()), default=DEFAULT_FUNCTION_TIMEOUT), now)
    if not _is_as_recorded(observed, settings):
        pod.bury(RetireReason.RESTARTED, settings, now)
        return
    for record in observed.loaded if pod.shared else observed.loaded[:1]:
        if function := functions.get(record.uid):
            spec, revision = function.spec, function.revision(record.revision, record.content)
            item = Specialization(pod, spec, revision, record.generation, record.address, now, last_used=now)
            item.unpublished = bool(function.published and spec.headroom and not observed.served)
            dispatch.install(function, item, now)
            replacement.follow_edit(function, item, None)
            _believe(function, item.revision, record, now)
            load.start_serving(function, item, now)
            replacement.find_again(function, now)
            if spec.once_only:  # it may have had its call
                function.retire(item, RetireReason.FUNCTION_CHANGED, now)
    if not pod.specializations:
        pod.drain(RetireReason.FUNCTION_REMOVED, settings, now)


def _believe(function: FunctionState, revision: Revision, record: Loaded, now: float) -> None:
    """A probation starts again. A failure that the Function's status tells of stands."""
    if not record.unproven:
        revision.verdict, revision.problem = Verdict.PROVEN, None
        function.last_good = function.last_good or revision
    elif revision.may_be_retried:
        revision.loaded(now)


def _is_as_recorded(pod: Pod, settings: Settings) -> bool:
    """Its runtime has not restarted, and each address is the pod's own or, in a mesh, its own Service's."""
    hosts = [pod.ip, *[f"{pod.service.name}.{pod.service.namespace}"] * settings.enable_istio]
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
