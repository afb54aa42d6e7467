"""JSON patch operations on an object's metadata."""

from collections.abc import Mapping

from shared.wire import Json

STALE = (404, 409, 422)  # how a write from an outdated view fails; a failed `test` is a 422


def _pointer(*path: str) -> str:
    return "/metadata" + "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in path)


def test(value: object, *path: str) -> Json:
    return {"op": "test", "path": _pointer(*path), "value": value}


def put(value: object, *path: str) -> Json:
    return {"op": "add", "path": _pointer(*path), "value": value}


def entries(field: str, changes: Mapping[str, str | None]) -> list[Json]:
    """Sets labels or annotations. None removes one, which must be there."""
    return [
        {"op": "remove", "path": _pointer(field, key)} if value is None else put(value, field, key)
        for key, value in changes.items()
    ]
