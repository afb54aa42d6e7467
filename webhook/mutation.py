"""What admission makes of a pool pod: a pure function of the pod and the configuration."""

from dataclasses import dataclass

from shared import labels
from shared.admission import AdmissionSettings
from shared.overlay import Overlay
from shared.podspec import merge, safety, schema
from shared.wire import Json, Malformed
from webhook import derived, istio

RUNTIME = "$runtime"  # in the operator's patch: the runtime container, whatever its name


@dataclass(frozen=True)
class Admitted:
    pod: Json
    warnings: tuple[str, ...] = ()


class Mutation:
    def __init__(self, settings: AdmissionSettings, patch: Json) -> None:
        self._settings = settings
        self._patch = patch
        self.stamp = settings.stamp(patch)

    def admit(self, pod: Json) -> Admitted:
        """Leaves `pod` as it is. Raises Malformed, naming the field, for one that must be refused."""
        schema.read(pod.get("metadata"), "ObjectMeta", "metadata")
        try:
            return self._admit(pod)
        except (TypeError, AttributeError, LookupError):
            # The API server has checked the spec's types, and doing so again would double our work.
            schema.read(pod.get("spec"), "PodSpec", "spec")
            raise

    def _admit(self, pod: Json) -> Admitted:
        metadata = pod.get("metadata") or {}
        pod_labels, annotations = dict(metadata.get("labels") or {}), dict(metadata.get("annotations") or {})
        overlay = _overlay(annotations.get(labels.OVERLAY))
        safety.check_environment(overlay.podspec, {}, self._settings.allow_unsafe)
        istio.check(pod, overlay.podspec, self._settings.allow_unsafe)
        if annotations.get(labels.STAMP) == self.stamp:
            return Admitted(pod)  # called again: what other webhooks did since is theirs to decide

        spec = self._merged(pod.get("spec") or {}, overlay, annotations)
        warnings = []
        if self._settings.enable_istio:
            if istio.injected(pod) and labels.STAMP not in annotations:
                warnings.append(istio.INJECTOR_RAN_FIRST)
            opt_out = overlay.external_network
            warnings += istio.configure(pod_labels, annotations, spec, self._settings, opt_out=opt_out)
        annotations[labels.STAMP] = self.stamp
        metadata = {**metadata, "labels": pod_labels, "annotations": annotations}
        return Admitted({**pod, "metadata": metadata, "spec": spec}, tuple(warnings))

    def _merged(self, spec: Json, overlay: Overlay, annotations: Json) -> Json:
        podspec = merge.merge({}, overlay.podspec)
        patch = _addressed(self._patch, spec, podspec, annotations.get(labels.CONTAINER))
        patch, podspec = derived.one_account(patch), derived.one_account(podspec)
        fetcher = annotations.get(labels.FETCHER, "")
        spec = derived.prepare(spec, merge.merge(patch, podspec), overlay.resources, fetcher)
        spec = derived.unprivileged_fetcher(merge.merge(merge.merge(spec, patch), podspec))
        return merge.merge(spec, {"nodeSelector": patch.get("nodeSelector")})  # here the operator wins


def _overlay(annotation: str | None) -> Overlay:
    try:
        return Overlay.decode(annotation) if annotation else Overlay()
    except Malformed as error:
        raise Malformed(f"annotation {labels.OVERLAY}: {error}") from None


def _addressed(patch: Json, spec: Json, podspec: Json, runtime: str | None) -> Json:
    """The patch as it concerns this pod.

    One patch serves every Environment, so an entry that has no image and matches no container is for
    another one, and is left out.
    """
    patch = dict(patch)
    for group in patch.keys() & {"containers", "initContainers"}:
        names = [item.get("name") for item in (*(spec.get(group) or ()), *podspec.get(group, ()))]
        entries = sorted(patch[group], key=lambda entry: entry["name"] != RUNTIME)  # a real name beats it
        if entries and entries[0]["name"] == RUNTIME:
            general = entries.pop(0)
            name = runtime or next((name for name in names if name != labels.FETCHER_CONTAINER), None)
            if name and name in names:
                entries.insert(0, {**general, "name": name})
        patch[group] = [entry for entry in entries if "image" in entry or entry["name"] in names]
    return patch
