"""A Package's `spec.deployment`, which says where its code is: in a literal, at a URL, or in an image."""

import base64
import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from shared import names
from shared.protocol import Reference
from shared.wire import Fields, Json, Malformed


@dataclass(frozen=True)
class Archive:
    literal: str = field(repr=False)  # in base64
    url: str = field(repr=False)
    sha256: str

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        literal, url = fields.get("literal", "").strip(), fields.get("url", "")
        checksum = fields.child("checksum")
        if not literal and not url:
            raise Malformed(f"{fields.path} has neither a literal nor a url")
        if not literal and checksum.get("sum", "") and checksum.get("type", "") not in ("", "sha256"):
            raise Malformed(f"{checksum.path}.type must be sha256")
        return cls(literal, url, checksum.get("sum", "").strip().lower())

    @property
    def can_change(self) -> bool:
        """Fission's storage service never reuses an id."""
        return not (self.literal or self.sha256 or re.match(r"https?://[^/]+/v1/archive\?id=", self.url))

    def decoded(self) -> bytes:
        try:
            return base64.b64decode(self.literal.encode().translate(None, b" \t\r\n"), validate=True)
        except ValueError:
            raise Malformed("spec.deployment.literal is not base64") from None


class Image(NamedTuple):
    name: str
    digest: str
    sub_path: str  # clean; empty for the whole image
    pull_secrets: tuple[str, ...]  # in the pod's namespace

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        name, digest = fields.get("image", ""), fields.get("digest", "")
        if digest and not names.DIGEST.fullmatch(digest):
            raise Malformed(f"{fields.path}.digest must be sha256: and 64 hexadecimal digits")
        if digest and "@" in name:
            raise Malformed(f"{fields.path}.digest must be empty when the image has a digest of its own")
        parts = [part for part in fields.get("subPath", "").split("/") if part not in ("", ".")]
        if ".." in parts or any("\0" in part for part in parts):
            raise Malformed(f"{fields.path}.subPath must be a folder within the image")
        secrets = (Reference.read(item).name for item in fields.children("imagePullSecrets"))
        return cls(name, digest, "/".join(parts), tuple(dict.fromkeys(secrets)))

    @property
    def can_change(self) -> bool:
        return not (self.digest or "@" in self.name)


def parse(deployment: Json) -> Archive | Image:
    """As in Fission, its `type` is not consulted."""
    fields = Fields(deployment, "spec.deployment")
    return Image.parse(fields.child("oci")) if fields.child("oci").raw else Archive.parse(fields)
