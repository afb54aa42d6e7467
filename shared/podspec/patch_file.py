"""The operator's patch: a bare PodSpec, checked field by field, that serves every Environment."""

from collections.abc import Callable

from shared import labels
from shared.errors import UserError
from shared.podspec import documents, merge, schema, spelling
from shared.wire import Json, Malformed

RUNTIME = "$runtime"  # the runtime container, whatever its name


def load(path: str, warn: Callable[[str], None] = lambda _: None) -> Json:
    """The patch in a normal form, so that the way in which it was saved does not change its stamp."""
    return _checked(documents.load(path) if path else [], documents.name(path), warn)


def parse(text: str, name: str) -> Json:
    return _checked(documents.parse(text.encode(), name), name, lambda _: None)


def _checked(found: list[object], name: str, warn: Callable[[str], None]) -> Json:
    if len(found) > 1:
        raise UserError(f"{name}: holds {len(found)} documents, and a patch is one PodSpec")
    reading = spelling.Reading(found[0] if found else {}, "PodSpec")
    if reading.unknown:
        raise UserError(f"{name}: {'; '.join(reading.unknown)}")
    for doubt in reading.doubts:
        warn(f"{name}: {doubt}")
    try:
        return merge.merge({}, schema.read(reading.value, "PodSpec"), "")
    except Malformed as error:
        raise UserError(f"{name}: {error}") from None


def addressed(patch: Json, spec: Json, podspec: Json, runtime: str | None) -> Json:
    """The patch as it concerns this pod.

    One patch serves every Environment, so an entry that has no image and matches no container is for
    another one, and is left out.
    """
    patch = dict(patch)
    for group in patch.keys() & {"containers", "initContainers"}:
        names = [item.get("name") for item in (*(spec.get(group) or ()), *podspec.get(group, ()))]
        entries = sorted(patch[group], key=lambda entry: entry["name"] != RUNTIME)  # a real name beats it
        if entries and entries[0]["name"] == RUNTIME:
            general = entries.pop(0)
            name = runtime or next((name for name in names if name != labels.FETCHER_CONTAINER), None)
            if name and name in names:
                entries.insert(0, {**general, "name": name})
        patch[group] = [entry for entry in entries if "image" in entry or entry["name"] in names]
    return patch
