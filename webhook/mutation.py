"""What admission makes of a pool pod: a pure function of the pod and the configuration."""

from dataclasses import dataclass

from shared import labels
from shared.admission import AdmissionSettings
from shared.overlay import Overlay
from shared.podspec import additions, merge, patch_file, safety, schema
from shared.wire import Json, Malformed
from webhook import derived, istio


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
        base = additions.remove(pod.get("spec") or {}, overlay.additions)  # they may be the operator's
        istio.check({**pod, "spec": base}, overlay.podspec, self._settings.allow_unsafe)
        if annotations.get(labels.STAMP) == self.stamp:
            return Admitted(pod)  # called again: what other webhooks did since is theirs to decide

        spec = self._merged(base, overlay, annotations)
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
        patch = patch_file.addressed(self._patch, spec, podspec, annotations.get(labels.CONTAINER))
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
