"""The CPU and memory that a pod's runtime should have, where functions may have their own."""

from controller.core.pod.specialization import State
from controller.core.pod.state import Phase, PodState
from controller.records import Function
from controller.records.resources import Resources
from controller.settings import Settings


def needs_memory_to_load(settings: Settings, pod: PodState, function: Function) -> bool:
    """Only then does a load wait for the resize."""
    limit = (pod.observed.original_resources or pod.observed.resources).memory_limit
    wanted = max(function.resources.memory_limit, function.resources.memory_request)
    return settings.function_resources and not pod.shared and 0 < limit < wanted


def wanted(settings: Settings, pod: PodState) -> Resources | None:
    """None if the pod is not to be resized."""
    original, current = pod.observed.original_resources, pod.observed.resources
    if original is None or not settings.function_resources or pod.phase not in (Phase.HELD, Phase.USED):
        return None
    if pod.shared or (pod.environment and pod.environment.shared):
        return None
    item = pod.sole
    loaded = item is not None and item.state is not State.LOADING
    boosted = current.cpu_request <= original.cpu_limit < current.cpu_limit == settings.load_cpu_limit
    if loaded and boosted and pod.refused_resize:  # whatever else was refused, the boost must end
        return current._replace(cpu_limit=original.cpu_limit)
    resources = original
    if item and (loaded or needs_memory_to_load(settings, pod, item.function)):
        resources = original.overridden_by(item.function.resources)
    if not loaded and 0 < resources.cpu_limit < settings.load_cpu_limit:
        resources = resources._replace(cpu_limit=settings.load_cpu_limit)
    resources = current.overridden_by(resources)  # Kubernetes removes no request or limit that is set
    return resources if resources != current else None


def problem(pod: PodState) -> str:
    """Why the API server or the pod's node has not done the resize, if either has said."""
    return pod.refused_resize.why if pod.refused_resize else pod.observed.resize_problem
