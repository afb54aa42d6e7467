"""Refuses what would let an Environment's author steer Istio's injector.

The injector runs after our safety rules. It adds a root container with NET_ADMIN and a token of the fetcher's
account, lets a pod override what it adds, and pastes parts of the pod into YAML without escaping them. So of
all that it reads, only what is known to be harmless passes. A namespace's label is enough to bring it in,
which is why these rules do not depend on `--enable-istio`.
"""

import re
from collections.abc import Iterator, Mapping

import yaml

from shared.podspec import safety, spelling
from shared.wire import Fields, Json, Malformed, bounded, request

RULE = "istio"
PROXY, PROXY_CONFIG = "istio-proxy", "proxy.istio.io/config"
USER_VOLUME, USER_MOUNT = "sidecar.istio.io/userVolume", "sidecar.istio.io/userVolumeMount"

# What the injector adds. It merges a pod's own entry of the same name into it.
CONTAINERS = (PROXY, "istio-init", "istio-validation", "enable-core-dump")
VOLUMES = (
    *("istio-token", "istio-envoy", "istio-data", "istio-podinfo", "istio-certs", "istio-xds"),
    *("istiod-ca-cert", "istio-ca-crl", "workload-socket", "credential-socket", "workload-certs"),
    *("gke-workload-certificate", "custom-bootstrap-volume", "lightstep-certs"),
)

_NAME = r"[a-z0-9][-a-z0-9]*"
_BOOLEAN, _NUMBER, _WORDS = "(?i:true|false)", r"[0-9]+", r"[-\w.,:/*+]*"
_ADDRESSES = r"([0-9a-fA-F.:/*]|, ?)*+"  # ports or IP ranges
_LABELS = (
    *("sidecar.istio.io/inject", "istio.io/rev", "istio.io/dataplane-mode"),
    *("istio.io/use-waypoint", "istio.io/use-waypoint-namespace", "service.istio.io/workload-name"),
    *("service.istio.io/canonical-name", "service.istio.io/canonical-revision"),
)


def _each(prefix: str, names: str, pattern: str) -> dict[str, str]:
    return {prefix + name: pattern for name in names.split()}


# With the form of their values. Traffic may be left out of the mesh, as a whole Environment may.
_ANNOTATIONS = {
    **_each("sidecar.istio.io/", "inject nativeSidecar rewriteAppHTTPProbers", _BOOLEAN),
    **_each("sidecar.istio.io/proxy", "CPU CPULimit Memory MemoryLimit", _WORDS),
    **_each("sidecar.istio.io/", "logLevel componentLogLevel agentLogLevel extraStatTags", _WORDS),
    **_each("sidecar.istio.io/statsInclusion", "Prefixes Suffixes Regexps", _WORDS),
    **_each("traffic.sidecar.istio.io/include", "InboundPorts OutboundPorts OutboundIPRanges", _ADDRESSES),
    **_each("traffic.sidecar.istio.io/exclude", "InboundPorts OutboundPorts OutboundIPRanges", _ADDRESSES),
    **_each("readiness.status.sidecar.istio.io/", "initialDelaySeconds periodSeconds", _NUMBER),
    "readiness.status.sidecar.istio.io/failureThreshold": _NUMBER,
    "sidecar.istio.io/interceptionMode": "REDIRECT",  # TPROXY makes the proxy root
    "sidecar.istio.io/proxyImageType": "default|debug|distroless",
    "prometheus.istio.io/merge-metrics": _BOOLEAN,
    "ambient.istio.io/dns-capture": _BOOLEAN,
    # Not Istio's own, but it copies them: into quotes, and into the proxy's variables.
    "k8s.v1.cni.cncf.io/networks": r"[\n -&(-~]*",
    "apm.datadoghq.com/env": r'\s*\{(\s*"DD_\w+"\s*:\s*"[-\w.,:/ ]*"(\s*,)?)*+\s*\}\s*',
}

# Every key and value in the proxy's settings must be one of these, however a parser pairs them.
_PROXY_WORDS = "|".join(
    (
        *("concurrency", "holdApplicationUntilProxyStarts", "drainDuration", "terminationDrainDuration"),
        *("tracing", "sampling", "proxyMetadata", "ISTIO_META_DNS_CAPTURE", "ISTIO_META_DNS_AUTO_ALLOCATE"),
        *("EXIT_ON_ZERO_ACTIVE_CONNECTIONS", "MINIMUM_DRAIN_DURATION", _BOOLEAN, r"[0-9][0-9.hms]*"),
    )
)
_MAX_PROXY_CONFIG = 1024

# Anywhere else, a mount could replace the proxy's programs or their settings.
_MOUNT_PATH = rf"/(certs|mnt)(/{_NAME})*+/?"
_ENTRY_FIELDS = {
    USER_VOLUME: ("name", "secret", "configMap", "emptyDir"),
    USER_MOUNT: ("name", "mountPath", "subPath", "readOnly", "readonly"),
}

Findings = Iterator[str]


def check_spec(podspec: Json, runtime: Json, rules: safety.Rules) -> None:
    """For a podspec and a runtime container that have passed the other rules."""
    if RULE not in rules.allowed:
        _refuse(_podspec(podspec))
        _refuse(_container(runtime, "runtime.container"))


def check_metadata(labels: Mapping[str, str], annotations: Mapping[str, str], rules: safety.Rules) -> None:
    if RULE not in rules.allowed:
        _refuse(f"label {key}" for key in labels if _is_istios(key) and key not in _LABELS)
        for key, value in annotations.items():
            _refuse(f"annotation {key}{part}" for part in _annotation(key, value))
    check_volumes(annotations, rules)


def check_volumes(annotations: Mapping[str, str], rules: safety.Rules) -> None:
    """The injector turns two annotations into volumes and mounts, so the other rules cover them too."""
    for key in annotations.keys() & _ENTRY_FIELDS:
        entries = _entries(key, annotations[key])
        try:  # it reads their fields in any letter case
            if key == USER_VOLUME:
                rules.check({"volumes": spelling.Reading(entries, "[]Volume").value}, {})
            else:
                rules.check({}, {"volumeMounts": spelling.Reading(entries, "[]VolumeMount").value})
        except Malformed as error:
            raise Malformed(f"annotation {key}: {error}") from None


def _refuse(findings: Findings) -> None:
    for field in findings:
        raise Malformed(f"{field} is not allowed: it could steer Istio's injector (safety rule {RULE})")


def _fits(pattern: str, value: object) -> bool:
    return re.fullmatch(pattern, str(value), re.ASCII) is not None


def _is_istios(key: str) -> bool:
    return f".{key.partition('/')[0]}".endswith(".istio.io")


def _podspec(spec: Json) -> Findings:
    for volume in spec.get("volumes") or ():
        if volume.get("name") in VOLUMES:
            yield f"runtime.podspec.volumes[{volume['name']}]"
    for group in ("containers", "initContainers"):
        for container in spec.get(group) or ():
            yield from _container(container, f"runtime.podspec.{group}[{container.get('name')}]")


def _container(container: Json, path: str) -> Findings:
    """Names and ports are pasted into the injector's YAML before the API server has validated them."""
    if (name := container.get("name")) and (name in CONTAINERS or not _fits(_WORDS, name)):
        yield f"{path}.name {name!r}"
    for index, port in enumerate(container.get("ports") or ()):
        yield from (f"{path}.ports[{index}].{key}" for key in port if not _fits(_WORDS, port[key]))
    for group in ("volumeMounts", "volumeDevices"):
        for mount in container.get(group) or ():
            if mount.get("name") in VOLUMES:
                yield f"{path}.{group}[{mount['name']}]"


def _annotation(key: str, value: str) -> Findings:
    """Each finding goes after the annotation's name."""
    if key == PROXY_CONFIG:
        yield from _proxy_config(value)
    elif key in _ENTRY_FIELDS:
        for entry in _entries(key, value):
            yield from (f": {field}" for field in entry if field not in _ENTRY_FIELDS[key])
            if entry["name"] in VOLUMES or not _fits(_NAME, entry["name"]):
                yield f": the name {entry['name']!r}"
            if not _fits(_MOUNT_PATH, entry.get("mountPath", "/mnt")):
                yield ": a mountPath outside /certs and /mnt"
    elif key in _ANNOTATIONS:
        if not _fits(_ANNOTATIONS[key], value):
            yield " with this value"
    elif _is_istios(key):
        yield ""


def _proxy_config(text: str) -> Findings:
    if len(text) > _MAX_PROXY_CONFIG or not text.isascii():
        yield f" with more than {_MAX_PROXY_CONFIG} characters, or any outside ASCII,"
        return
    try:
        for token in yaml.scan(text):
            if isinstance(token, yaml.AliasToken | yaml.AnchorToken | yaml.TagToken | yaml.DirectiveToken):
                yield " with an anchor, an alias or a tag"
            elif isinstance(token, yaml.ScalarToken) and not _fits(_PROXY_WORDS, token.value):
                yield f": {token.value[:60]!r}"
    except yaml.YAMLError:
        yield " with malformed YAML"


def _entries(key: str, text: str) -> list[Json]:
    """Each is named by its key, or by a `name` inside, and is listed under both."""
    try:
        document = bounded(request(text.encode() or b"{}"), "it")
        pairs = enumerate(document) if isinstance(document, list) else Fields(document).raw.items()
        return [
            entry
            for name, item in pairs
            for entry in ({"name": str(name), **Fields(item).raw}, {**Fields(item).raw, "name": str(name)})
        ]
    except Malformed as error:
        raise Malformed(f"annotation {key}: {error}") from None
