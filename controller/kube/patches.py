"""JSON patch operations on an object's metadata."""

from collections.abc import Mapping

from shared.wire import Json, pointer

STALE = (404, 409, 422)  # how a write from an outdated view fails; a failed `test` is a 422


def test(value: object, *path: str) -> Json:
    return {"op": "test", "path": pointer("metadata", *path), "value": value}


def put(value: object, *path: str) -> Json:
    return {"op": "add", "path": pointer("metadata", *path), "value": value}


def entries(field: str, changes: Mapping[str, str | None]) -> list[Json]:
    """Sets labels or annotations. None removes one, which must be there."""
    return [
        {"op": "remove", "path": pointer("metadata", field, key)} if value is None else put(value, field, key)
        for key, value in changes.items()
    ]
