"""What a Function asks for and does not get, in words for an Event and for `warmpool explain`."""

from controller.core import resizing
from controller.core.resolve import Catalog
from controller.core.state import LeaderState
from controller.records import Function
from shared import labels


def of(state: LeaderState, spec: Function, catalog: Catalog) -> list[str]:
    settings, pool = state.settings, state.pools.get(spec.environment)
    function, shared = state.functions.get(spec.uid), bool(pool and pool.shared)
    found = list(spec.ignored)
    if spec.executor != labels.POOLMGR:
        return found
    if package := catalog.packages.get(spec.package):
        found += [f"in Package {package.key}, {text}" for text in package.ignored]
    if spec.keyspace and not settings.state_url:
        found.append("its runtime has no FISSION_STATE_URL: the operator has not set fission.stateUrl")
    if spec.sticky and not settings.publishes(spec):
        found.append(
            "spec.state.sticky is ignored: routers apply it only to the pods of a function's Service"
        )
    if spec.provisioning and (peak := spec.provisioning.peak) > (most := most_provisioned(state, spec)):
        why = "the operator's --max-provisioned" if most == settings.max_provisioned else "its concurrency"
        why = "an `infinite` Environment" if shared and most else why
        found.append(f"a provisioned target of {peak} is cut to {most} by {why}")
    if any(spec.resources) and not settings.function_resources:
        found.append("spec.resources is ignored: the operator has not set functionResources.enabled")
    elif any(spec.resources) and shared:
        found.append("spec.resources is ignored: the pod of an `infinite` Environment is shared")
    elif function and settings.function_resources:
        problems = (resizing.problem(item.pod) for item in function.specializations if item.pod.active)
        found += [f"a pod cannot be resized: {problem}" for problem in dict.fromkeys(problems) if problem][:1]
    return found


def most_provisioned(state: LeaderState, spec: Function) -> int:
    pool = state.pools.get(spec.environment)
    return min(state.settings.max_provisioned, 1 if pool and pool.shared else spec.concurrency)
