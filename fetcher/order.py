"""The bodies of the fetcher's requests as typed records, with every name safe to use in a path."""

import base64
import posixpath
import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import orjson

from shared import names, wire
from shared.wire import Fields, Json, Malformed

DEPLOYMENT = 1  # the only fetchType that a pool manager sends
MAX_MOUNT_PATH = 1024

_FILENAME = re.compile(r"[-\w][-.\w]{0,199}", re.ASCII)


def is_name(text: str) -> bool:
    return bool(names.OBJECT.fullmatch(text))


class Reference(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def parse(cls, fields: Fields, default_namespace: str) -> Self:
        parts = {
            "namespace": fields.get("namespace", "") or default_namespace,
            "name": fields.get("name", ""),
        }
        for key, value in parts.items():
            if not is_name(value):
                raise Malformed(f"{fields.path}.{key} is not a Kubernetes name: {value[:80]!r}")
        return cls(**parts)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Mount(NamedTuple):
    """A Secret or a ConfigMap, and the folder of the pod that gets its keys."""

    kind: str
    reference: Reference
    folder: str
    chosen: bool  # by a `mountPath`

    @classmethod
    def parse(cls, fields: Fields, kind: str, root: str, namespace: str) -> Self:
        reference, path = Reference.parse(fields, namespace), fields.get("mountPath", "")
        folder = posixpath.normpath(path) if path else str(reference)
        parts = folder.encode().split(b"/")
        if parts[0] in (b"", b".", b"..") or "\\" in path:
            raise Malformed(
                f"{fields.path}.mountPath must be a relative path to a folder in {root}, "
                f"with no backslash: {path[:80]!r}"
            )
        if "\0" in folder or len(folder.encode()) > MAX_MOUNT_PATH or max(map(len, parts)) > 255:
            raise Malformed(f"{fields.path}.mountPath is too long or no name for a folder: {path[:80]!r}")
        return cls(kind, reference, f"{root}/{folder}", folder != str(reference))

    def __str__(self) -> str:
        return f"{self.kind} {self.reference}"


@dataclass(frozen=True)
class Archive:
    literal: bytes = field(repr=False)
    url: str = field(repr=False)
    sha256: str

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        try:
            literal = base64.b64decode("".join(fields.get("literal", "").split()), validate=True)
        except Malformed:
            raise
        except ValueError:
            raise Malformed(f"{fields.path}.literal is not base64") from None
        url, checksum = fields.get("url", ""), fields.child("checksum")
        if not literal and not url:
            raise Malformed(f"{fields.path} has neither a literal nor a url")
        if not literal and checksum.get("sum", "") and checksum.get("type", "") not in ("", "sha256"):
            raise Malformed(f"{checksum.path}.type must be sha256")
        return cls(literal, url, checksum.get("sum", "").strip().lower())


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
        secrets = (Reference.parse(item, "default").name for item in fields.children("imagePullSecrets"))
        return cls(name, digest, "/".join(parts), tuple(dict.fromkeys(secrets)))


def parse_archive(fields: Fields) -> Archive | Image:
    """From a Package's `spec.deployment`. As in Fission, its `type` is not consulted."""
    return Image.parse(fields.child("oci")) if fields.child("oci").raw else Archive.parse(fields)


@dataclass(frozen=True)
class Order:
    source: Archive | Image | Reference  # the archive itself, or the Package that names it
    filename: str
    keep_archive: bool
    mounts: tuple[Mount, ...]
    state_token: bytes = field(repr=False)  # the content of its file, if there is one
    version: int
    load: Json  # for the runtime, less `filepath`
    pod_uid: str | None  # None in Fission's own body
    epoch: int
    timeout: int  # seconds; 0 if the caller names none

    @classmethod
    def parse(cls, body: bytes, namespace: str) -> Self:
        fields = Fields(wire.decode(body))
        fetch, load, ours = fields.child("FetchReq"), fields.child("LoadReq"), fields.child("Warmpool")
        filename, archive = fetch.get("filename", ""), ours.child("archive")
        if not _FILENAME.fullmatch(filename):
            raise Malformed(f"FetchReq.filename is not a plain file name: {filename[:80]!r}")
        if fetch.get("fetchType", 0) != DEPLOYMENT:
            raise Malformed(f"FetchReq.fetchType must be {DEPLOYMENT}, a Package's deployment archive")

        mounts = [Mount.parse(item, "Secret", "/secrets", namespace) for item in fetch.children("secretList")]
        mounts += [
            Mount.parse(item, "ConfigMap", "/configs", namespace) for item in fetch.children("configMapList")
        ]
        return cls(
            source=parse_archive(archive)
            if archive.raw
            else Reference.parse(fetch.child("package"), namespace),
            filename=filename,
            keep_archive=fetch.get("keeparchive", False),
            mounts=tuple(dict.fromkeys(mounts)),
            state_token=_state_token(ours.child("stateToken")),
            version=load.get("envVersion", 0),
            load={key: value for key, value in load.raw.items() if key.lower() != "filepath"},
            pod_uid=ours.get("podUID", "") if ours.raw else None,
            epoch=_amount(ours, "epoch"),
            timeout=_amount(ours, "timeoutSeconds"),
        )


class StageOrder(NamedTuple):
    pod_uid: str
    archive: Archive | Image
    keep_archive: bool
    budget: int  # bytes
    epoch: int

    @classmethod
    def parse(cls, body: bytes) -> Self:
        fields = Fields(wire.decode(body))
        return cls(
            pod_uid=fields.get("podUID", ""),
            archive=parse_archive(fields.child("archive")),
            keep_archive=fields.get("keepArchive", False),
            budget=_amount(fields, "budgetBytes"),
            epoch=_amount(fields, "epoch"),
        )


class PruneOrder(NamedTuple):
    pod_uid: str
    keep: frozenset[str]
    epoch: int = 0

    @classmethod
    def parse(cls, body: bytes) -> Self:
        fields = Fields(wire.decode(body))
        keep = fields.raw.get("keep")  # required: to leave it out must not remove everything
        if not isinstance(keep, list) or not all(isinstance(name, str) for name in keep):
            raise Malformed("keep must be an array of file names")
        return cls(fields.get("podUID", ""), frozenset(keep), _amount(fields, "epoch"))


class FenceOrder(NamedTuple):
    pod_uid: str
    epoch: int

    @classmethod
    def parse(cls, body: bytes) -> Self:
        fields = Fields(wire.decode(body))
        return cls(fields.get("podUID", ""), _amount(fields, "epoch"))


def _state_token(fields: Fields) -> bytes:
    if not fields.raw:
        return b""
    token = {key: fields.get(key, "") for key in ("namespace", "keyspace", "token")}
    if not all(token.values()):
        raise Malformed(f"{fields.path} needs a namespace, a keyspace and a token")
    return orjson.dumps(token)


def _amount(fields: Fields, key: str) -> int:
    if (amount := fields.get(key, 0)) < 0:
        raise Malformed(f"{fields.path}.{key} must not be negative".lstrip("."))
    return amount
