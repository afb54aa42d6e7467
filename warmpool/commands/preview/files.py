"""Finds the Environments, Functions and Packages in files and folders, as `kubectl -f` finds manifests."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from shared import names
from shared.errors import UserError
from shared.podspec import documents
from shared.podspec.spelling import Reading
from shared.wire import Fields, Json, Malformed

KINDS = ("Environment", "Function", "Package")
_ENDINGS = (".json", ".yaml", ".yml")
_LISTS = ("List", *(f"{kind}List" for kind in KINDS))


class Manifest(NamedTuple):
    source: str
    kind: str
    name: str
    raw: Json


def read(arguments: Sequence[str], recursive: bool) -> tuple[list[Manifest], list[str]]:
    """Those of `KINDS`, and a line for each file or document that cannot be read."""
    manifests, failures = [], []
    for path in _paths(arguments, recursive):
        source = documents.name(path)
        try:
            pending = documents.load(path)[::-1]
        except UserError as error:
            failures.append(str(error))
            continue
        while pending:
            try:
                document = Fields(pending.pop(), "a document")
                if (kind := document.get("kind", "")) in _LISTS:
                    pending += [item.raw for item in reversed(document.children("items"))]
                elif _is_ours(document):
                    manifests.append(_checked(source, kind, document.raw))
            except Malformed as error:
                failures.append(f"{source}: {error}")
    return manifests, failures


def _paths(arguments: Sequence[str], recursive: bool) -> Iterator[str]:
    for argument in arguments:
        for path in [argument] if os.path.lexists(argument) else argument.split(","):
            if path not in ("", "-") and os.path.isdir(path):  # noqa: PTH112 (Path raises for a long name)
                inside = sorted(Path(path).glob("**/*" if recursive else "*"))
                yield from (str(item) for item in inside if item.suffix in _ENDINGS and not item.is_dir())
            else:
                yield path


def _is_ours(document: Fields) -> bool:
    """Other projects have kinds of those names too. Raises Malformed for what was meant to be Fission's."""
    kind, version = document.get("kind", ""), document.get("apiVersion", "fission.io/v1")
    if kind in KINDS and version == "fission.io/v1":
        return True
    named, fissions = kind.capitalize() in KINDS, version.startswith("fission.io")
    spec, meant = document.raw.get("spec"), kind.capitalize() if named else "Environment"
    has_runtime = meant == "Environment" and isinstance(spec, dict) and "runtime" in spec
    if named + fissions + has_runtime >= 2:
        raise Malformed(f"kind {kind!r} of {version} is not known; write kind {meant} of fission.io/v1")
    return False


def _checked(source: str, kind: str, document: Json) -> Manifest:
    try:
        raw: Json = orjson.loads(orjson.dumps(document))
    except orjson.JSONEncodeError as error:
        raise Malformed(f"the {kind} holds what JSON cannot: {error}") from None
    metadata = Fields(Reading(raw, kind).value).child("metadata")
    name, namespace, _ = (metadata.get(key, "") for key in ("name", "namespace", "uid"))  # each must be text
    if not name:
        raise Malformed(f"the {kind} has no metadata.name")
    for key, text in (("name", name), ("namespace", namespace)):
        if text and not names.OBJECT.fullmatch(text):
            raise Malformed(f"metadata.{key} {text[:80]!r} may have only lowercase letters, digits, - and .")
    return Manifest(source, kind, name, raw)
