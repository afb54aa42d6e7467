"""Kubernetes' strategic merge, in stable order and without deletion. docs/admission.md has the rules.

Inputs are never changed; a result shares the untouched parts of `base`. Merging an overlay twice gives
what merging it once does.
"""

from collections import Counter
from typing import Any

from shared.podspec import schema
from shared.wire import Json, Malformed

MAX_REPEATS = 16  # of one entry in a list. Each is merged into all that came before, which is quadratic.

# What identifies an entry of a merged list, with the default of each optional part. Other lists are replaced.
_NAME: dict[str, str | None] = {"name": None}
_KEYS: dict[str, dict[str, str | None]] = {
    "Container": _NAME,
    "EphemeralContainer": _NAME,
    "Volume": _NAME,
    "EnvVar": _NAME,
    "LocalObjectReference": _NAME,
    "PodResourceClaim": _NAME,
    "PodSchedulingGate": _NAME,
    "ContainerPort": {"containerPort": None, "protocol": "TCP"},
    "VolumeMount": {"mountPath": None},
    "VolumeDevice": {"devicePath": None},
    "HostAlias": {"ip": None},
    "TopologySpreadConstraint": {"topologyKey": None, "whenUnsatisfiable": ""},
    "Toleration": {"key": "", "operator": "Equal", "value": "", "effect": ""},
}

# Structures that hold one of several fields, with the fields that stand beside the choice.
_BESIDE_CHOICE = {
    "Volume": {"name"},
    "EnvVar": {"name"},
    "EnvVarSource": set(),
    "PodResourceClaim": {"name"},
    "LifecycleHandler": set(),
    "Probe": {
        "failureThreshold",
        "initialDelaySeconds",
        "periodSeconds",
        "successThreshold",
        "terminationGracePeriodSeconds",
        "timeoutSeconds",
    },
}

# Structures whose fields make sense only together.
_ATOMIC = {"Toleration", "SeccompProfile", "AppArmorProfile"}


def merge(base: Json, overlay: Json, path: str = "podspec") -> Json:
    """Two PodSpecs as one. Raises Malformed, with a field's name under `path`, for a bad overlay."""
    return _structure(base, schema.read(overlay, "PodSpec", path), "PodSpec", path)


def merge_checked(base: Json, *overlays: Json, path: str = "podspec") -> Json:
    """For overlays that have come out of `schema.read` or a merge, and so need not be checked again."""
    for overlay in overlays:
        base = _structure(base, overlay, "PodSpec", path)
    return base


def merge_container(base: Json, overlay: Json, path: str = "container") -> Json:
    return _structure(base, schema.read(overlay, "Container", path), "Container", path)


def container(spec: Json, name: str) -> Json:
    return next((item for item in spec.get("containers") or () if item.get("name") == name), {})


def identity(entry: Json, kind: str) -> tuple[object, ...]:
    """What an entry of a list is known by. Empty where the list is replaced whole."""
    return tuple([entry.get(key) or default for key, default in _KEYS.get(kind, {}).items()])


def _structure(base: Json, overlay: Json, kind: str, path: str) -> Json:
    if kind in _ATOMIC and overlay:
        return overlay
    result = dict(base)
    beside = _BESIDE_CHOICE.get(kind)
    if beside is not None and overlay.keys() - beside:
        result = {key: value for key, value in base.items() if key in beside or key in overlay}
    fields = schema.types().get(kind, {})
    for key, value in overlay.items():
        if isinstance(value, dict | list):
            value = _value(base.get(key), value, fields.get(key, "any"), f"{path}.{key}".lstrip("."))
        result[key] = value
    if kind == "HostAlias" and "hostnames" in overlay:
        result["hostnames"] = list(dict.fromkeys([*(base.get("hostnames") or ()), *overlay["hostnames"]]))
    return result


def _value(base: Any, overlay: Any, kind: str, path: str) -> Any:
    if isinstance(overlay, dict):
        return _structure(base if isinstance(base, dict) else {}, overlay, kind, path)
    if kind[2:] in _KEYS:
        return _entries(base or [], overlay, kind[2:], path)
    return overlay


def _entries(base: list[Json], overlay: list[Json], kind: str, path: str) -> list[Json]:
    result = list(base)
    places = {identity(entry, kind): place for place, entry in enumerate(base)}
    repeats: Counter[int] = Counter()
    for index, entry in enumerate(overlay):
        if not any(entry.values()):  # Go's zero value
            continue
        key = identity(entry, kind)
        if key[0] is None:
            raise Malformed(f"{path}[{index}].{next(iter(_KEYS[kind]))} is required")
        place = places.setdefault(key, len(result))
        if place == len(result):
            result.append({})
        repeats[place] += 1
        if repeats[place] > MAX_REPEATS:
            raise Malformed(f"{path} has {key[0]!r} more than {MAX_REPEATS} times")
        result[place] = _structure(result[place], entry, kind, f"{path}[{index}]")
    return result
