"""The RFC 6902 patch between two JSON values. It names nothing that is the same in both."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from shared.wire import Json, pointer


class Change(NamedTuple):
    op: str
    path: tuple[str | int, ...]
    old: Any
    new: Any


def changes(old: Any, new: Any, path: tuple[str | int, ...] = ()) -> Iterator[Change]:
    if old is new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (Change("remove", (*path, key), old[key], None) for key in old if key not in new)
        for key, value in new.items():
            if key in old:
                yield from changes(old[key], value, (*path, key))
            else:
                yield Change("add", (*path, key), None, value)
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, value in enumerate(new):
            if index < len(old):
                yield from changes(old[index], value, (*path, index))
            else:
                yield Change("add", (*path, index), None, value)
    elif old != new or type(old) is not type(new):
        yield Change("replace", path, old, new)


def json_patch(old: Json, new: Json) -> list[Json]:
    return [
        {"op": op, "path": pointer(*path)} | ({} if op == "remove" else {"value": value})
        for op, path, _, value in changes(old, new)
    ]
