"""What a Function asks for and does not get, in words for an Event and for `warmpool explain`."""

from controller.core.function.state import FunctionState
from controller.core.pod import resizing
from controller.core.resolve import Catalog
from controller.records import Function
from shared import labels


def of(spec: Function, function: FunctionState, catalog: Catalog) -> list[str]:
    """`spec` is as it is stored, which `function` may not have caught up with."""
    settings, shared, found = function.settings, function.pool.shared, list(spec.ignored)
    trespasses = not settings.allow_cross_namespace and any(
        key.namespace != spec.key.namespace for key in spec.sources
    )
    if spec.executor != labels.POOLMGR or trespasses:  # so that it learns nothing of another team's objects
        return found
    if package := catalog.packages.get(spec.package):
        found += [f"in Package {package.key}, {text}" for text in package.ignored]
    if spec.keyspace and not settings.state_url:
        found.append("its runtime has no FISSION_STATE_URL: the operator has not set fission.stateUrl")
    if spec.sticky and not settings.publishes(spec):
        found.append(
            "spec.state.sticky is ignored: routers apply it only to the pods of a function's Service"
        )
    if spec.check and not settings.is_safe(spec):
        found.append(f"annotation {labels.CHECK} is ignored: it needs {labels.ROLLOUT}: safe")
    most = min(settings.max_provisioned, 1 if shared else spec.concurrency)
    if spec.provisioning and (peak := spec.provisioning.peak) > most:
        why = "the operator's --max-provisioned" if most == settings.max_provisioned else "its concurrency"
        why = "an `infinite` Environment" if shared and most else why
        found.append(f"a provisioned target of {peak} is cut to {most} by {why}")
    if any(spec.resources) and not settings.function_resources:
        found.append("spec.resources is ignored: the operator has not set functionResources.enabled")
    elif any(spec.resources) and shared:
        found.append("spec.resources is ignored: the pod of an `infinite` Environment is shared")
    elif settings.function_resources:
        problems = (resizing.problem(item.pod) for item in function.specializations if item.pod.active)
        found += [f"a pod cannot be resized: {problem}" for problem in dict.fromkeys(problems) if problem][:1]
        originals = (item.pod.observed.original_resources for item in function.specializations)
        if any(0 < spec.resources.memory_limit < original.memory_limit for original in originals if original):
            found.append(
                "its memory limit is below the Environment's, and a runtime that has sized its heap at its"
                " start, as the JVM does, ignores that"
            )
    return found
