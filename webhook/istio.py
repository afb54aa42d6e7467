"""The labels and annotations that Istio reads. What a user set stays, except that opting out always wins."""

import orjson
import yaml

from shared.admission import AdmissionSettings
from shared.labels import CONTAINER, FETCHER, FETCHER_PORT, PRESTOP_PATH, STAMP
from shared.podspec import injector, merge, safety
from shared.podspec.injector import PROXY, PROXY_CONFIG
from shared.wire import Json

INJECT = "sidecar.istio.io/inject"  # a label, and in older releases an annotation
REVISION = "istio.io/rev"
DATAPLANE_MODE = "istio.io/dataplane-mode"
OVERRIDES = "proxy.istio.io/overrides"
STATUS = "sidecar.istio.io/status"
HOLD = "holdApplicationUntilProxyStarts"
# A pod that is loaded joins its Function's Service, which renews its sidecar's listener. The old listener
# has the first request, and by default would cut it off after 45 s.
PROXY_DEFAULTS = {HOLD: True, "drainDuration": "3600s"}

MAX_PROXY_CONFIG = 16 * 1024  # YAML is slow to parse, and every pool waits on this process
MAX_BRACKETS = 100  # its scanner is quadratic in their depth

INJECTOR_RAN_FIRST = (
    "Istio's injector ran before warmpool's webhook, so it missed the pod's patches and proxy settings; "
    "warmpool's MutatingWebhookConfiguration needs a name that sorts before Istio's"
)


def injected(annotations: Json, spec: Json) -> bool:
    return STATUS in annotations and _has_proxy(spec)


def _has_proxy(spec: Json) -> bool:
    groups = (spec.get(group) or () for group in ("containers", "initContainers"))
    return any(container.get("name") == PROXY for group in groups for container in group)


def check(metadata: Json, spec: Json, podspec: Json, rules: safety.Rules) -> None:
    """The controller has refused these already, unless it is of an earlier release."""
    pod_labels, annotations = (metadata.get(key) or {} for key in ("labels", "annotations"))
    name = annotations.get(CONTAINER, "")
    if injected(annotations, spec) or STAMP in annotations:  # the pod holds more than its Environment gave it
        injector.check_spec(podspec, {"name": name}, rules)
        injector.check_volumes(annotations, rules)
    else:
        injector.check_spec(podspec, merge.container(spec, name), rules)
        injector.check_metadata(pod_labels, annotations, rules)


def _outlast_requests(annotations: Json, spec: Json) -> None:
    """Makes a classic sidecar wait for the fetcher's preStop hook, where it would end 5 s into a drain.

    The injector applies this override to a classic sidecar only, and a native one ends last anyway. The hook
    is an `exec`, so that it replaces a mesh's own `exec` and passes no mutual TLS.
    """
    grace = spec.get("terminationGracePeriodSeconds")
    if not grace or _has_proxy(spec):  # an operator who names the proxy decides
        return
    # Our fetcher answers when the pod's work is over. Fission's never does, so all the time is used.
    retry_for = grace if annotations.get(FETCHER) == "fission" else 1
    command = [
        *("pilot-agent", "wait", f"--url=http://localhost:{FETCHER_PORT}{PRESTOP_PATH}/{grace}"),
        *(f"--requestTimeoutMillis={grace * 1000}", f"--timeoutSeconds={retry_for}", "--periodMillis=50"),
    ]
    proxy = {"name": PROXY, "lifecycle": {"preStop": {"exec": {"command": command}}}}
    annotations.setdefault(OVERRIDES, orjson.dumps({"containers": [proxy]}).decode())


def configure(
    labels: Json, annotations: Json, spec: Json, settings: AdmissionSettings, *, opt_out: bool
) -> list[str]:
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
    _outlast_requests(annotations, spec)
    try:
        annotations[PROXY_CONFIG] = _with_defaults(annotations.get(PROXY_CONFIG) or "{}")
    except (ValueError, TypeError, RecursionError, yaml.YAMLError):
        return [f"{PROXY_CONFIG} is not a plain map of at most {MAX_PROXY_CONFIG} bytes, so it lacks {HOLD}"]
    return []


def _with_defaults(text: str) -> str:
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
    return text if config.keys() >= PROXY_DEFAULTS.keys() else orjson.dumps(PROXY_DEFAULTS | config).decode()
