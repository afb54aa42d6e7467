"""What the records of Fission's kinds have in common.

A stored object that makes no sense still gives a record, whose `error` says why. An annotation that makes
no sense is ignored, and is named in `ignored`.
"""

from controller.records.meta import Key
from shared import names
from shared.wire import Fields, Json, Malformed

MAX_POOL_SIZE = 10_000


def count(fields: Fields, name: str, default: int = 0) -> int:
    value = fields.get(name, default)
    if value < 0:
        raise Malformed(f"{fields.path}.{name} must not be negative")
    return min(value, 2**31)  # which is as good as no limit


def reference(fields: Fields, namespace: str) -> Key:
    """A name that is safe in a path. Its namespace defaults to the referrer's."""
    key = Key(fields.get("namespace", "") or namespace, fields.get("name", ""))
    for part, text in zip(("namespace", "name"), key, strict=True):
        if not names.OBJECT.fullmatch(text):
            problem = f"{text[:80]!r} is not a Kubernetes name" if text else "is missing"
            raise Malformed(f"{fields.path}.{part} {problem}")
    return key


def identity(raw: Json) -> tuple[Key, str]:
    metadata = raw["metadata"]
    return Key(metadata.get("namespace") or "default", metadata.get("name", "")), metadata.get("uid", "")
