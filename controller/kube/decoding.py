"""Decodes the API server's JSON. One absurd object must not make a whole list or watch unreadable."""

import re

import orjson

from shared.wire import Json

MAX_DEPTH = 100  # a CRD keeps unknown fields up to 10,000 levels deep, and orjson reads 1,024

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"|([\[{])|([\]}])')


def decode(body: bytes | bytearray) -> Json:
    try:
        document: Json = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = orjson.loads(_shallow(bytes(body)))
    return document


def _shallow(body: bytes) -> bytes:
    """With null in place of whatever is nested too deeply."""
    kept, depth, start = [], 0, 0
    for token in _TOKEN.finditer(body):
        if token[1]:
            depth += 1
            if depth == MAX_DEPTH:
                kept += [body[start : token.start()], b"null"]
        elif token[2]:
            if depth == MAX_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, body[start:]])
