"""Reads what earlier releases stored, where that differs from what this one stores."""

from collections.abc import Mapping
from dataclasses import replace

from controller.core.resolve import ResolvedFunction
from controller.records import Function, Pod, Readiness
from controller.records.pod import DO_NOT_DISRUPT, SAFE_TO_EVICT
from shared import labels


def first_digest(inputs: ResolvedFunction) -> str:
    """The revision that 0.1.0 recorded on pods. It had the generation in place of the entry point, and knew
    of no mountPath and no state token."""
    function = inputs.function
    if function.keyspace or any(mount.path for mount in (*function.secrets, *function.config_maps)):
        return ""
    return labels.digest([function.generation, inputs.package.digest, inputs.secrets, inputs.config_maps])


def condition(stored: Readiness | None, generation: int, digest: str) -> Readiness | None:
    """0.1.0 named no revision in Ready, and nor does Fission's executor. It is that of the generation."""
    if stored and not stored.revision and stored.generation == generation:
        return replace(stored, revision=digest)
    return stored


def verdict(function: Function, digest: str) -> Readiness | None:
    """The condition that judges this revision. Before 0.3.0 there was no Serving, and to load was enough."""
    stored = function.serving, condition(function.ready, function.generation, digest)
    return next((item for item in stored if item and item.revision == digest), None)


def lift_guards(
    pod: Pod,
    environment: Mapping[str, str],
    pod_labels: dict[str, str | None],
    annotations: dict[str, str | None],
) -> None:
    """Earlier releases marked a used pod for life, so that nothing would ask to evict it. What its
    Environment's own annotations say stays."""
    if labels.PROTECTED in pod.guards:
        pod_labels[labels.PROTECTED] = None
    if SAFE_TO_EVICT in pod.guards and SAFE_TO_EVICT not in environment:
        annotations[SAFE_TO_EVICT] = "true"
    if DO_NOT_DISRUPT in pod.guards and DO_NOT_DISRUPT not in environment:
        annotations[DO_NOT_DISRUPT] = None
