"""The annotation `warmpool/check`: a request that new code must answer."""

import re
from typing import NamedTuple, Self

import orjson

from shared.wire import Fields, Malformed, bounded

MAX_LENGTH = 16_384

_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_FRAMING = ("content-length", "transfer-encoding", "connection", "upgrade")


class Check(NamedTuple):
    path: str
    method: str = "GET"
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes = b""

    @classmethod
    def parse(cls, text: str) -> Self:
        """A path, or JSON. A body that is not a string is sent as JSON."""
        if len(text) > MAX_LENGTH:
            raise Malformed(f"it is longer than {MAX_LENGTH} characters")
        try:
            fields = Fields(
                bounded(orjson.loads(text), "it") if text.startswith("{") else {"path": text}, "it"
            )
        except orjson.JSONDecodeError as error:
            raise Malformed(f"it is neither a path nor JSON: {error}") from None
        if unknown := [name for name in fields.raw if name.lower() not in cls._fields]:
            raise Malformed(f"it has no field {unknown[0][:40]!r}, only {', '.join(cls._fields)}")
        if len(set(map(str.lower, fields.raw))) < len(fields.raw):
            raise Malformed("it has a field more than once")
        body = next((value for name, value in fields.raw.items() if name.lower() == "body"), None)
        path, method = (
            fields.get("path", "/"),
            fields.get("method", "GET" if body is None else "POST").upper(),
        )
        if not (path.startswith("/") and path.isprintable()):
            raise Malformed(f"its path must start with a slash, and be one line: {path[:40]!r}")
        if not method.isalpha() or not method.isascii() or method == "CONNECT":
            raise Malformed(f"{method[:40]!r} is not a method")
        headers = {name: fields.child("headers").get(name, "") for name in fields.child("headers").raw}
        for name, value in headers.items():
            if not (_TOKEN.fullmatch(name) and value.isprintable()) or name.lower() in _FRAMING:
                raise Malformed(f"its header {name[:40]!r} cannot be sent")
        if not isinstance(body, str | None) and "content-type" not in map(str.lower, headers):
            headers["Content-Type"] = "application/json"
        content = b"" if body is None else body.encode() if isinstance(body, str) else orjson.dumps(body)
        return cls(path, method, tuple(headers.items()), content)
