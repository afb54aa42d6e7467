"""Reads what a person wrote as `fission spec apply` does, and names what that would drop or change.

A field may be in any letter case, and text may be an unquoted number or boolean. Types are not checked here.
"""

import difflib
import functools
from collections.abc import Iterator
from typing import Any

from shared.podspec import merge, scalars, schema

Place = tuple[str, ...]  # fields from the top; one that holds a list ends in []

MOST_NAMED = 20  # unknown fields; looking for a fix is slow
_FARTHEST = 4  # steps between a misplaced field and its place
_WRAPPERS = ("apiVersion", "kind", "metadata", "spec", "podSpec", "runtimePodSpec")

_POD = {"image": "string", "container": "Container", "podspec": "PodSpec"}
_OBJECT = {"apiVersion": "string", "kind": "string", "metadata": "ObjectMeta", "spec": "any", "status": "any"}
_FISSION = {
    "Function": _OBJECT,  # the controller's records know the specs of these two
    "Package": _OBJECT,
    "Environment": {**_OBJECT, "spec": "EnvironmentSpec"},
    "EnvironmentSpec": {
        "version": "integer",
        "runtime": "Runtime",
        "builder": "Builder",
        "allowedFunctionsPerContainer": "string",
        "allowAccessToExternalNetwork": "boolean",
        "resources": "ResourceRequirements",
        "poolsize": "integer",
        "terminationGracePeriod": "integer",
        "keeparchive": "boolean",
        "imagepullsecret": "string",
        "runtimeClassName": "string",
    },
    "Runtime": _POD,
    "Builder": {**_POD, "command": "string"},
}


class Reading:
    """`value` is the document as Kubernetes spells it. Unknown fields stay: a cluster may be newer."""

    def __init__(self, document: object, kind: str) -> None:
        self._top = kind
        self.unknown: list[str] = []
        self.doubts: list[str] = []  # what is read, but perhaps not as it was meant
        self.value: Any = self._read(document, kind, "", ())

    def _read(self, value: object, kind: str, path: str, place: Place) -> object:
        if kind == "string" and isinstance(value, int | float):
            text = scalars.as_text(value)
            if isinstance(value, float):  # 1.10 has lost its zero by now
                self.doubts.append(f"{path} is a number, and is read as {text!r}; quote it")
            return text
        if kind.startswith("[]") and isinstance(value, list):
            return self._list(value, kind[2:], path, place)
        if kind.startswith("{}") and isinstance(value, dict):
            return {key: self._read(item, kind[2:], f"{path}.{key}", place) for key, item in value.items()}
        if _fields(kind) and isinstance(value, dict):
            return self._structure(value, kind, path, place)
        return value

    def _list(self, items: list[object], kind: str, path: str, place: Place) -> list[object]:
        entries = [self._read(item, kind, f"{path}[{index}]", place) for index, item in enumerate(items)]
        first: dict[tuple[object, ...], int] = {}
        for index, entry in enumerate(entries):
            key = merge.identity(entry, kind) if isinstance(entry, dict) else ()
            named = key and key[0] and all(isinstance(part, str | int) for part in key)
            if named and (earlier := first.setdefault(key, index)) != index:
                self.doubts.append(f"{path}[{index}] repeats {key[0]!r}, and overrides entry {earlier}")
        return entries

    def _structure(self, value: dict[str, object], kind: str, path: str, place: Place) -> dict[str, object]:
        fields, result = _fields(kind), dict[str, object]()
        for key, item in value.items():
            name, at = _by_lower_case(kind).get(key.lower()), f"{path}.{key[:100]}".lstrip(".")
            if name is None:
                result[key] = item
                if len(self.unknown) < MOST_NAMED:
                    self.unknown.append(f"{at} is not a field of {kind}{self._fix(key, kind, place)}")
            elif name != key and (name in value or name in result):
                self.unknown.append(f"{at} is ignored: {name} is given twice")
            else:
                result[name] = self._read(item, fields[name], at, (*place, _step(name, fields[name])))
        return result

    def _fix(self, key: str, kind: str, here: Place) -> str:
        if kind == "PodSpec" and key in _WRAPPERS:
            return "; write a bare PodSpec, with fields such as `tolerations` at the top"
        if kind == "ResourceRequirements" and key in ("cpu", "memory"):
            return "; it belongs in `requests` or `limits`"
        places = _places(self._top).get(key.lower(), [])
        nearest = min(places, key=lambda place: _distance(here, place), default=None)
        distance = _FARTHEST + 1 if nearest is None else _distance(here, nearest)
        close = difflib.get_close_matches(key.lower()[:100], _by_lower_case(kind), n=1, cutoff=0.7)
        if close and distance > 1:
            return f"; did you mean {_by_lower_case(kind)[close[0]]}?"
        if nearest is None or distance > _FARTHEST:
            return ""
        if not nearest:
            return "; it belongs at the top"
        entry = "an entry of " if nearest[-1].endswith("[]") else ""
        return f"; it belongs in {entry}`{'.'.join(nearest).removesuffix('[]')}`"


def _fields(kind: str) -> dict[str, str]:
    return _FISSION.get(kind) or schema.types().get(kind, {})


@functools.cache
def _by_lower_case(kind: str) -> dict[str, str]:
    return {name.lower(): name for name in _fields(kind)}


def _step(name: str, kind: str) -> str:
    return f"{name}[]" if kind.startswith("[]") else name


@functools.cache
def _places(top: str) -> dict[str, list[Place]]:
    """Where each field can stand, by its name in lower case."""

    def walk(kind: str, place: Place) -> Iterator[tuple[str, Place]]:
        for name, inner in _fields(kind).items():
            yield name.lower(), place
            yield from walk(inner.removeprefix("[]"), (*place, _step(name, inner)))

    found: dict[str, list[Place]] = {}
    for name, place in walk(top, ()):
        found.setdefault(name, []).append(place)
    return found


def _distance(here: Place, there: Place) -> int:
    """Steps out and in. The builder counts as farther, since most settings are for the runtime."""
    shared = sum(here[:length] == there[:length] for length in range(1, min(len(here), len(there)) + 1))
    return len(here) + len(there) - 2 * shared + 2 * ("builder" in there[shared:])
