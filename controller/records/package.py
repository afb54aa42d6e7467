"""Fission's Package."""

import base64
import hashlib
import re
from dataclasses import dataclass, field, replace
from typing import Self

from controller.records import known_fields
from controller.records.fission import identity
from controller.records.meta import Key, few, unix_time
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
    build: str = ""  # "pending" also while the status is still that of an earlier source
    edited_since_build: bool = False  # and its status has no hash that would tell whether the source was
    edited_by_cli: float = 0  # when Fission's CLI last wrote it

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
            content, source, status = _content(archive), spec.child("source"), Fields(raw).child("status")
            build, built_from = status.get("buildstatus", "").lower(), status.get("contentHash", "")
            edited = any(_content(source)) and _is_behind(status, raw["metadata"].get("generation", 0))
            if edited and built_from and built_from != _source_hash(source):
                build = "pending"
            return cls(
                key,
                version=version,
                ignored=few(known_fields.review(spec.raw, known_fields.PACKAGE)[1]),
                archive=_known(archive) if any(content) else {},
                literal_size=len(archive.get("literal", "")),
                digest=digest([content, archive.child("checksum").get("sum", "")]),
                immutable=_immutable(archive),
                oci=bool(archive.child("oci").raw),
                has_source=any(_content(source)),
                build=build,
                edited_since_build=edited and not built_from and build == "succeeded",
                edited_by_cli=_edited_by_cli(raw["metadata"]),
            )
        except Malformed as error:
            return cls(key, str(error), version)


def _is_behind(status: Fields, generation: int) -> bool:
    """Whether the builder manager wrote it of an earlier spec."""
    return any(
        condition.get("type", "") == "BuildSucceeded" and condition.get("observedGeneration", 0) < generation
        for condition in status.children("conditions")
    )


def _source_hash(source: Fields) -> str:
    """What Fission, after v1.27, records in `status.contentHash` of the source that it builds."""
    literal, url, _ = _content(source)
    oci, checksum = source.child("oci"), source.child("checksum")
    words = ["source", source.get("type", "")]
    if oci.raw:
        words += ["oci", oci.get("image", ""), oci.get("digest", ""), oci.get("subPath", "").strip("/")]
    if checksum.get("sum", ""):
        words += ["checksum", checksum.get("type", ""), checksum.get("sum", "")]
    else:
        words += ["url", url]
    parts = [word.encode() for word in words]
    try:
        parts += [b"literal", base64.b64decode(literal)] if literal else []
    except ValueError:
        raise Malformed("spec.source.literal is not base64") from None
    return "sha256:" + hashlib.sha256(b"".join(b"%d:%b" % (len(part), part) for part in parts)).hexdigest()


def _edited_by_cli(metadata: Json) -> float:
    """A manager is named after its program's file. Fission's servers are all `fission-bundle`."""
    times = (
        unix_time(entry.get("time"))
        for entry in metadata.get("managedFields") or ()
        if re.match(r"fission(?!-bundle)", entry.get("manager", ""))
    )
    return max(times, default=0)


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
