"""Makes a base pod into a Deployment's template, by merging in the Environment's podspec ahead of admission.

The API server validates a Deployment, and policy engines judge it, before any webhook sees a pod. The pod
that admission makes of the template is still the one that it would make of the base pod.
"""

from collections.abc import Iterator
from dataclasses import replace

from controller.leader.pool import template
from controller.records import cluster
from controller.settings import Settings
from shared import labels
from shared.overlay import Overlay
from shared.podspec import additions, merge, patch_file
from shared.wire import Json

_LEFT_TO_ADMISSION = {
    # A pod may have these, and a Deployment may not.
    "activeDeadlineSeconds",
    "restartPolicy",
    # Seen early, these would change which of the service account's pull Secrets the pod gets.
    "imagePullSecrets",
    "serviceAccount",
    "serviceAccountName",
    # The API server derives or checks these before the patch has had its say.
    "overhead",
    "preemptionPolicy",
    "priority",
    "resources",
    # The webhook moves the preStop hooks along with it.
    "terminationGracePeriodSeconds",
}
_GROUPS = ("initContainers", "containers")
_MOUNTS = ("volumeMounts", "volumeDevices")


def templates(base: Json, settings: Settings, patch: Json) -> list[Json]:
    """One or two, of which the first that the API server takes is the one to use.

    The second also holds the operator's patch, for a pod that is invalid or against a policy without it.
    """
    spec, annotations = base["spec"], base["metadata"]["annotations"]
    overlay = Overlay.decode(annotations[labels.OVERLAY])
    podspec = merge.merge({}, overlay.podspec)
    patch = patch_file.addressed(patch, spec, podspec, annotations[labels.CONTAINER])
    if settings.enable_istio or not (patch or settings.pod_spec_patch):  # volumes may come that we cannot see
        spec, overlay = _postpone_mounts(spec, overlay, patch)
    spec, overlay = _postpone_sleeps(spec, overlay)
    both = merge.merge(merge.merge(patch, podspec), {"nodeSelector": patch.get("nodeSelector")})
    own, whole = _extended(spec, podspec), _extended(spec, both)
    choices = [own] if own == whole else [own, whole]
    return [_template(base, spec, choice, overlay) for choice in choices]


def is_verdict(status: int, message: str) -> bool:
    """Whether the API server has refused the template itself, so that the next one is worth a try."""
    return status == 422 or cluster.refusal(message).lasting


def _template(base: Json, spec: Json, extended: Json, overlay: Overlay) -> Json:
    overlay = replace(overlay, additions=list(additions.find(spec, extended)))
    annotations = base["metadata"]["annotations"] | {labels.OVERLAY: overlay.encode()}
    return template.sealed(base["metadata"]["labels"], annotations, extended)


def _extended(spec: Json, podspec: Json) -> Json:
    """Without the mounts that lack a volume and the containers that lack an image: a webhook may bring it."""
    shown = {field: value for field, value in podspec.items() if field not in _LEFT_TO_ADMISSION}
    volumes = _names("volumes", spec, podspec)
    for group in shown.keys() & _GROUPS:
        complete = (item for item in shown[group] if "image" in item or item["name"] in _names(group, spec))
        shown[group] = [_without_long_sleeps(_mounting(item, volumes), spec) for item in complete]
    return merge.merge(spec, shown)


def _postpone_mounts(spec: Json, overlay: Overlay, patch: Json) -> tuple[Json, Overlay]:
    """Moves the mounts of `runtime.container` that have no volume yet into the overlay's podspec."""
    runtime, *others = spec["containers"]
    volumes = _names("volumes", spec, patch, merge.merge({}, overlay.podspec))
    late = {
        key: [item for item in runtime.get(key, ()) if item.get("name") not in volumes] for key in _MOUNTS
    }
    if not any(late.values()):
        return spec, overlay
    return {**spec, "containers": [_mounting(runtime, volumes), *others]}, _later(overlay, runtime, late)


def _postpone_sleeps(spec: Json, overlay: Overlay) -> tuple[Json, Overlay]:
    """The same for its hooks that need the longer grace period that admission may give the pod."""
    runtime, *others = spec["containers"]
    if not (late := _long_sleeps(runtime, spec)):
        return spec, overlay
    containers = [_without_long_sleeps(runtime, spec), *others]
    return {**spec, "containers": containers}, _later(overlay, runtime, {"lifecycle": late})


def _later(overlay: Overlay, container: Json, fields: Json) -> Overlay:
    first = merge.merge({}, {"containers": [{"name": container["name"], **fields}]})
    return replace(overlay, podspec=merge.merge(first, overlay.podspec))


def _long_sleeps(container: Json, spec: Json) -> Json:
    """Its hooks that sleep past the grace period, which the API server refuses."""
    lifecycle, grace = container.get("lifecycle", {}), spec["terminationGracePeriodSeconds"]
    hooks = {name: lifecycle[name] for name in ("postStart", "preStop") if name in lifecycle}
    return {name: hook for name, hook in hooks.items() if hook.get("sleep", {}).get("seconds", 0) > grace}


def _without_long_sleeps(container: Json, spec: Json) -> Json:
    if not (long := _long_sleeps(container, spec)):
        return container
    return container | {
        "lifecycle": {key: value for key, value in container["lifecycle"].items() if key not in long}
    }


def _mounting(container: Json, volumes: set[str]) -> Json:
    """The container with only its mounts of those volumes."""
    keys = container.keys() & _MOUNTS
    return container | {key: [item for item in container[key] if item.get("name") in volumes] for key in keys}


def _names(field: str, *specs: Json) -> set[str]:
    return {entry["name"] for spec in specs for entry in spec.get(field, ())}


def containers(spec: Json) -> Iterator[Json]:
    return (container for group in _GROUPS for container in spec.get(group, ()))
