"""The list entries that a Deployment's template has beyond the base pod, and how to take them out again.

The webhook adds them anew, after the patch's. So their order, and the defaults that they get, are the same
as if the template had never shown them.
"""

from collections.abc import Iterator

from shared.podspec import merge, schema
from shared.wire import Json

# From the pod down. Each step is a list's field, followed by what an entry of it is known by.
Path = list[list[object]]


def find(base: Json, extended: Json, kind: str = "PodSpec") -> Iterator[Path]:
    for field, inner, entries in _lists(extended, kind):
        known = {merge.identity(entry, inner): entry for entry in base.get(field, ())}
        for entry in entries:
            key = merge.identity(entry, inner)
            deeper = find(known[key], entry, inner) if key in known else iter([Path()])
            yield from ([[field, *key], *rest] for rest in deeper)


def remove(owner: Json, paths: list[Path], kind: str = "PodSpec") -> Json:
    if not paths:
        return owner
    below: dict[str, list[Path]] = {}
    for step, *rest in paths:
        below.setdefault(repr(step), []).append(rest)
    result, named = dict(owner), {step[0] for step, *_ in paths}
    for field, inner, entries in _lists({key: value for key, value in owner.items() if key in named}, kind):
        found = ((entry, below.get(repr([field, *merge.identity(entry, inner)]), [])) for entry in entries)
        result[field] = [remove(entry, deeper, inner) for entry, deeper in found if all(deeper)]
        if not result[field]:
            del result[field]
    return result


def _lists(owner: Json, kind: str) -> Iterator[tuple[str, str, list[Json]]]:
    """Those that merge entry by entry, each with the type of its entries."""
    for field, entries in owner.items():
        inner = schema.types()[kind].get(field, "")[2:]
        if entries and merge.identity({}, inner):
            yield field, inner, entries
