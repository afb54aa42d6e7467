"""Reads the operator's patch: a bare PodSpec, checked field by field."""

from shared.errors import UserError
from shared.podspec import documents, merge, schema
from shared.wire import Json, Malformed


def load(path: str) -> Json:
    """The patch in a normal form, so that the way in which it was saved does not change its stamp."""
    found = documents.load(path) if path else []
    if len(found) > 1:
        raise UserError(f"{documents.name(path)}: holds {len(found)} documents, and a patch is one PodSpec")
    try:
        return merge.merge({}, schema.read(found[0] if found else {}, "PodSpec", handwritten=True), "")
    except Malformed as error:
        raise UserError(f"{documents.name(path)}: {error}") from None
