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
        self._patch = derived.one_account(merge.merge({}, patch))
        self._rules = safety.Rules(settings.allow_unsafe, self._patch)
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
        podspec = self._rules.check(overlay.podspec, {})
        base = additions.remove(pod.get("spec") or {}, overlay.additions)  # they may be the operator's
        istio.check(metadata, base, overlay.podspec, self._rules)
        if labels.STAMP not in annotations:  # after that, other webhooks may have added theirs
            self._rules.check_annotations(annotations)
        if annotations.get(labels.STAMP) == self.stamp:
            return Admitted(pod)  # called again: what other webhooks did since is theirs to decide

        spec = self._merged(base, derived.one_account(podspec), overlay, annotations)
        warnings = []
        if self._settings.enable_istio:
            if istio.injected(annotations, base) and labels.STAMP not in annotations:
                warnings.append(istio.INJECTOR_RAN_FIRST)
            opt_out = overlay.external_network
            warnings += istio.configure(pod_labels, annotations, spec, self._settings, opt_out=opt_out)
        annotations[labels.STAMP] = self.stamp
        metadata = {**metadata, "labels": pod_labels, "annotations": annotations}
        return Admitted({**pod, "metadata": metadata, "spec": spec}, tuple(warnings))

    def _merged(self, spec: Json, podspec: Json, overlay: Overlay, annotations: Json) -> Json:
        patch = patch_file.addressed(self._patch, spec, podspec, annotations.get(labels.CONTAINER))
        fetcher = annotations.get(labels.FETCHER, "")
        spec = derived.prepare(spec, merge.merge_checked(patch, podspec), overlay.resources, fetcher)
        operator_wins = {"nodeSelector": patch["nodeSelector"]} if "nodeSelector" in patch else {}
        merged = merge.merge_checked(spec, patch, podspec, operator_wins)
        return derived.confined_fetcher(merged, patch, podspec)


def _overlay(annotation: str | None) -> Overlay:
    try:
        return Overlay.decode(annotation) if annotation else Overlay()
    except Malformed as error:
        raise Malformed(f"annotation {labels.OVERLAY}: {error}") from None
