"""The labels and annotations that Istio reads. What a user set stays, except that opting out always wins."""

from collections.abc import Collection

import orjson
import yaml

from shared.admission import AdmissionSettings
from shared.podspec import safety
from shared.wire import Fields, Json, Malformed, decode

INJECT = "sidecar.istio.io/inject"  # a label, and in older releases an annotation
REVISION = "istio.io/rev"
DATAPLANE_MODE = "istio.io/dataplane-mode"
PROXY_CONFIG = "proxy.istio.io/config"
STATUS = "sidecar.istio.io/status"
USER_VOLUME, USER_MOUNT = "sidecar.istio.io/userVolume", "sidecar.istio.io/userVolumeMount"
HOLD = "holdApplicationUntilProxyStarts"

MAX_PROXY_CONFIG = 16 * 1024  # YAML is slow to parse, and every pool waits on this process
MAX_BRACKETS = 100  # its scanner is quadratic in their depth

INJECTOR_RAN_FIRST = (
    "Istio's injector ran before warmpool's webhook, so it missed the pod's patches and proxy settings; "
    "warmpool's MutatingWebhookConfiguration needs a name that sorts before Istio's"
)


def injected(pod: Json) -> bool:
    return STATUS in (pod["metadata"].get("annotations") or ())


def check_volumes(annotations: Json, allowed: Collection[str]) -> None:
    """The injector turns two annotations into volumes and mounts, so the safety rules cover them too."""
    for key in annotations.keys() & {USER_VOLUME, USER_MOUNT}:
        try:
            document = decode(annotations[key].encode() or b"{}")
            pairs = enumerate(document) if isinstance(document, list) else Fields(document).raw.items()
            entries = [  # each is named by its key, or by a `name` inside
                entry
                for name, item in pairs
                for entry in (
                    {"name": str(name), **Fields(item).raw},
                    {**Fields(item).raw, "name": str(name)},
                )
            ]
            if key == USER_VOLUME:
                safety.check_environment({"volumes": entries}, {}, allowed)
            else:
                safety.check_environment({}, {"volumeMounts": entries}, allowed)
        except Malformed as error:
            raise Malformed(f"annotation {key}: {error}") from None


def configure(labels: Json, annotations: Json, settings: AdmissionSettings, *, opt_out: bool) -> list[str]:
    """Changes `labels` and `annotations` in place, and returns any warnings."""
    if opt_out:
        labels[INJECT] = annotations[INJECT] = "false"
        labels[DATAPLANE_MODE] = "none"
    if labels.get(INJECT, annotations.get(INJECT)) == "false":
        return []
    if settings.istio_revision:
        labels.setdefault(REVISION, settings.istio_revision)
    if settings.istio_inject:
        labels.setdefault(INJECT, "true")
    try:
        annotations[PROXY_CONFIG] = _holding(annotations.get(PROXY_CONFIG) or "{}")
    except (ValueError, TypeError, RecursionError, yaml.YAMLError):
        return [f"{PROXY_CONFIG} is not a plain map of at most {MAX_PROXY_CONFIG} bytes, so it lacks {HOLD}"]
    return []


def _holding(text: str) -> str:
    """The proxy's settings, with the application waiting for the proxy unless they say otherwise."""
    if len(text) > MAX_PROXY_CONFIG:
        raise ValueError("too long")
    try:
        config = orjson.loads(text)
    except orjson.JSONDecodeError:
        if text.count("[") + text.count("{") > MAX_BRACKETS:
            raise ValueError("too many brackets") from None
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise ValueError("aliases can expand without bound") from None
        config = yaml.safe_load(text) or {}
    if not isinstance(config, dict):
        raise ValueError("not a map")
    return text if HOLD in config else orjson.dumps({**config, HOLD: True}).decode()
