"""Checks raw JSON against Kubernetes' types, and drops what Go programs write for "unset".

A type is a scalar's name, a structure's name in schema.json, `[]type` or `{}type` (a map).
"""

import functools
import math
import re
from pathlib import Path
from typing import Any

import orjson

from shared.wire import MAX_DEPTH, Json, Malformed

FILE = Path(__file__).with_name("schema.json")

_QUANTITY = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?")
_SCALARS: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "a string"),
    "integer": ((int,), "an integer"),
    "boolean": ((bool,), "true or false"),
    "port": ((int, str), "a port's number or name"),
    "quantity": ((str, int, float), "a quantity such as 500m or 1Gi"),
    "any": ((str, int, float, bool), "JSON"),
}
_FOUND = {
    str: "a string",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    list: "a list",
    dict: "a map",
}
_MAY_BE_EMPTY = ("value", "storageClassName")  # here "" is not the same as unset


@functools.cache
def types() -> dict[str, dict[str, str]]:
    loaded: dict[str, dict[str, str]] = orjson.loads(FILE.read_bytes())
    return loaded


def read(value: object, kind: str, path: str = "") -> Json:
    """A checked copy of a structure, without nulls, empty lists and empty strings.

    Unknown fields pass, since a cluster may be newer than we are.
    """
    result: Json = _read({} if value is None else value, kind, path, 0)
    return result


def _read(value: object, kind: str, path: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise Malformed(f"{path} is nested more than {MAX_DEPTH} deep")
    if kind == "any" and isinstance(value, dict | list):
        kind = "{}any" if isinstance(value, dict) else "[]any"
    if kind in _SCALARS:
        return _scalar(value, kind, path)
    if kind.startswith("[]"):
        if not isinstance(value, list):
            raise _wrong(path, "a list", value)
        return [_read(item, kind[2:], f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        raise _wrong(path, "a map", value)

    is_map, result = kind.startswith("{}"), {}
    fields = {} if is_map else types()[kind]
    for key, item in value.items():
        at = f"{path}.{key}" if path else key
        if key.startswith("$"):
            raise Malformed(f"{at} is a patch directive, and those are not supported")
        inner = kind[2:] if is_map else fields.get(key, "any")
        if item is None or (item == [] and inner.startswith("[]")):
            continue
        if item == "" and inner in ("string", "quantity") and not is_map and key not in _MAY_BE_EMPTY:
            continue
        is_plain_text = inner == "string" and type(item) is str  # most of any pod
        result[key] = item if is_plain_text else _read(item, inner, at, depth + 1)
    return result


def _scalar(value: object, kind: str, path: str) -> object:
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        value = int(value)
    accepted, wanted = _SCALARS[kind]
    if type(value) not in accepted and not (value is None and kind == "any"):
        raise _wrong(path, wanted, value)
    if isinstance(value, int | float) and not (abs(value) < 2**63 and math.isfinite(value)):
        raise Malformed(f"{path} is out of range")
    if kind == "quantity" and not _QUANTITY.fullmatch(str(value)):
        raise Malformed(f"{path} must be {wanted}, not {str(value)[:40]!r}")
    return value


def _wrong(path: str, wanted: str, value: object) -> Malformed:
    found = "null" if value is None else _FOUND.get(type(value), type(value).__name__)
    hint = "; quote it" if wanted == "a string" and isinstance(value, int | float) else ""
    return Malformed(f"{path or 'the document'} must be {wanted}, not {found}{hint}")
