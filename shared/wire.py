"""Reads JSON the way Go programs do: keys in any case, and null or absent as the zero value."""

from typing import Any, TypeVar

import orjson

Json = dict[str, Any]
T = TypeVar("T", str, int, bool)

_KINDS = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "an array",
    dict: "an object",
}


class Malformed(ValueError):
    """The message names the field and what is wrong with it."""


def decode(body: bytes) -> object:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise Malformed(f"the body is not valid JSON: {error}") from None


def _wrong(path: str, kind: type, value: object) -> Malformed:
    return Malformed(f"{path or 'the body'} must be {_KINDS[kind]}, not {_KINDS.get(type(value), 'null')}")


class Fields:
    """A JSON object that knows its own path, for error messages."""

    __slots__ = ("path", "raw")

    def __init__(self, value: object, path: str = "") -> None:
        if value is None:
            value = {}
        if not isinstance(value, dict):
            raise _wrong(path, dict, value)
        self.raw: Json = value
        self.path = path

    def get(self, key: str, default: T) -> T:
        value = self._find(key)
        if value is None:
            return default
        if type(value) is not type(default):
            raise _wrong(self._at(key), type(default), value)
        return value

    def child(self, key: str) -> "Fields":
        return Fields(self._find(key), self._at(key))

    def children(self, key: str) -> list["Fields"]:
        return array(self._find(key), self._at(key))

    def _at(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def _find(self, key: str) -> object:
        if key in self.raw:
            return self.raw[key]
        folded = key.lower()
        for name, value in self.raw.items():
            if name.lower() == folded:
                return value
        return None


def array(value: object, path: str = "") -> list[Fields]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise _wrong(path, list, value)
    return [Fields(item, f"{path}[{index}]") for index, item in enumerate(value)]
