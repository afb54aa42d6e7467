"""Fission's Package."""

import re
from dataclasses import dataclass, field, replace
from typing import Self

from controller.records import known_fields
from controller.records.fission import identity
from controller.records.meta import Key, few
from shared.labels import digest
from shared.wire import Fields, Json, Malformed, bounded


@dataclass(frozen=True, slots=True)
class Package:
    key: Key
    error: str = ""
    version: int = 0
    ignored: tuple[str, ...] = ()
    archive: Json = field(default_factory=dict, repr=False)  # `spec.deployment`; empty until there is one
    literal_size: int = 0  # of the archive's `literal`, even if that has been taken out
    digest: str = ""
    immutable: bool = False  # it is downloaded, and the same contents come each time
    oci: bool = False
    has_source: bool = False
    build: str = ""

    @property
    def literal(self) -> str:
        return str(self.archive.get("literal", ""))

    @property
    def lacks_literal(self) -> bool:
        return bool(self.literal_size) and not self.literal

    def with_literal(self, literal: str) -> Self:
        return replace(self, archive={**self.archive, "literal": literal})

    @classmethod
    def parse(cls, raw: Json) -> Self:
        key, version = identity(raw)[0], int(raw["metadata"]["resourceVersion"])
        try:
            spec = Fields(bounded(Fields(raw).child("spec").raw, "spec"), "spec")
            archive = spec.child("deployment")
            content = _content(archive)
            return cls(
                key,
                version=version,
                ignored=few(known_fields.review(spec.raw, known_fields.PACKAGE)[1]),
                archive=_known(archive) if any(content) else {},
                literal_size=len(archive.get("literal", "")),
                digest=digest([content, archive.child("checksum").get("sum", "")]),
                immutable=_immutable(archive),
                oci=bool(archive.child("oci").raw),
                has_source=any(_content(spec.child("source"))),
                build=Fields(raw).child("status").get("buildstatus", "").lower(),
            )
        except Malformed as error:
            return cls(key, str(error), version)


def _immutable(archive: Fields) -> bool:
    """By its digest, its checksum, or its id in Fission's storage service, which never reuses one."""
    literal, url, oci = _content(archive)
    if oci:
        image = archive.child("oci")
        return bool(image.get("digest", "")) or "@sha256:" in image.get("image", "")
    stored = re.match(r"https?://[^/]+/v1/archive\?id=", url)
    return bool(url and not literal and (archive.child("checksum").get("sum", "") or stored))


def _known(archive: Fields) -> Json:
    checksum = {name: archive.child("checksum").get(name, "") for name in ("type", "sum")}
    fields: Json = {name: archive.get(name, "") for name in ("type", "literal", "url")}
    fields |= {"checksum": checksum["sum"] and checksum, "oci": archive.child("oci").raw}
    return {name: value for name, value in fields.items() if value}


def _content(archive: Fields) -> tuple[str, str, Json]:
    return archive.get("literal", ""), archive.get("url", ""), archive.child("oci").raw
