"""Reads JSON the way Go programs do: keys in any case, and null or absent as the zero value."""

from itertools import repeat
from typing import Any, TypeVar

import orjson

Json = dict[str, Any]
T = TypeVar("T", str, int, bool)
V = TypeVar("V")

# Work on an object is done on the event loop that all tenants share, at some microseconds a value.
MAX_VALUES = 5000
MAX_DEPTH = 32  # the deepest field that Kubernetes has is at about 10
MAX_NAME = 400  # each is repeated in the path of all that is under it. A label's has 317 characters at most.
MAX_MESSAGE = 2000
MAX_REQUEST_VALUES = 400_000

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

    def __init__(self, message: str) -> None:
        super().__init__(shortened(message))


def shortened(message: str) -> str:
    """For one that quotes a tenant's text. Its ends say where and what."""
    half = MAX_MESSAGE // 2
    return message if len(message) <= MAX_MESSAGE else f"{message[: half - 3]}...{message[-half:]}"


def bounded(value: V, path: str, most: int = MAX_VALUES) -> V:
    """Raises Malformed for JSON that is too large to work on, and looks at no more than `most` values."""
    pending: list[tuple[Any, int]] = [(value, 1)] if isinstance(value, dict | list) else []
    count = 0
    while pending:
        owner, depth = pending.pop()
        if (count := count + len(owner)) > most:
            raise Malformed(f"{path} holds more than the limit of {most} values")
        if depth > MAX_DEPTH:
            raise Malformed(f"{path} is nested more than {MAX_DEPTH} deep")
        for key, item in owner.items() if type(owner) is dict else zip(repeat(""), owner):
            if len(key) > MAX_NAME or (key == "name" and type(item) is str and len(item) > MAX_NAME):
                raise Malformed(f"{path} has a key or a name of more than {MAX_NAME} characters")
            if type(item) is dict or type(item) is list:
                pending.append((item, depth + 1))
    return value


def request(body: bytes) -> object:
    """Decodes a caller's body, unless the marks that begin its values show that there are too many."""
    if len(body) > MAX_REQUEST_VALUES and sum(map(body.count, b"{[,")) > MAX_REQUEST_VALUES:
        raise Malformed(f"the body holds more than the limit of {MAX_REQUEST_VALUES} values")
    return decode(body)


def decode(body: bytes) -> object:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise Malformed(f"the body is not valid JSON: {error}") from None


def pointer(*path: str | int) -> str:
    """By RFC 6901, for a JSON patch."""
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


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
        value = self.raw[key] if key in self.raw else self._find(key)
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
        folded, length = key.lower(), len(key)
        for name, value in self.raw.items():
            if len(name) == length and name.lower() == folded:
                return value
        return None


def array(value: object, path: str = "") -> list[Fields]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise _wrong(path, list, value)
    return [Fields(item, f"{path}[{index}]") for index, item in enumerate(value)]
