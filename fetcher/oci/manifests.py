"""Follows an image's name to its layers for this node, and checks each digest on the way."""

import functools
import hashlib
import os
from typing import NamedTuple

from fetcher import retry
from fetcher.oci.names import Name
from fetcher.oci.registry import Registry
from fetcher.scope import Scope
from shared import wire
from shared.errors import Refusal
from shared.names import DIGEST
from shared.wire import Fields, Malformed

MAX_MANIFEST = 256 * 1024  # parsed JSON can take sixty times its size
MAX_LAYERS = 500  # as many as overlayfs can stack
MAX_INDEXES = 3  # one within the other
ACCEPT = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
)
TITLE = "org.opencontainers.image.title"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "armv8l": "arm", "i686": "386"}


class Layer(NamedTuple):
    digest: str
    size: int
    title: str  # a file's name, in an artifact


def architecture() -> str:
    machine = os.uname().machine
    return _ARCHITECTURES.get(machine, machine)


def layers(scope: Scope, registry: Registry, name: Name) -> list[Layer]:
    """From the lowest up."""
    version = name.version
    try:
        for _ in range(MAX_INDEXES + 1):
            body = retry.patiently(scope, f"pull {name}", functools.partial(_read, registry, version))
            if len(body) > MAX_MANIFEST:
                raise Refusal(413, f"the manifest of {name} is larger than the limit of {MAX_MANIFEST} bytes")
            found = f"sha256:{hashlib.sha256(body).hexdigest()}"
            if DIGEST.fullmatch(version) and version != found:
                raise Refusal(422, f"the manifest {version} of {name} arrived with the digest {found}")
            manifest = Fields(wire.decode(body))
            if "manifests" not in manifest.raw:
                break
            version = _digest(_for_this_node(manifest.children("manifests"), name))
        if "layers" not in manifest.raw:
            raise Malformed("it lists no layers")
        if len(listed := manifest.children("layers")) > MAX_LAYERS:
            raise Refusal(413, f"{name} has more than the limit of {MAX_LAYERS} layers")
        return [
            Layer(_digest(layer), max(0, layer.get("size", 0)), layer.child("annotations").get(TITLE, ""))
            for layer in listed
        ]
    except Malformed as error:
        raise Refusal(422, f"the manifest of {name} is not that of an image: {error}") from None


def _read(registry: Registry, version: str) -> bytes:
    with registry.open(f"manifests/{version}", ACCEPT) as reply:
        body = reply.read(MAX_MANIFEST + 1)
        return body + reply.read(1)  # which also tells a reply that was cut short


def _for_this_node(entries: list[Fields], name: Name) -> Fields:
    """Of several variants the lowest, which every processor runs. An entry with no platform suits any."""
    wanted = f"linux/{architecture()}"
    if ours := [entry for entry in entries if _platform(entry) == wanted]:
        return min(ours, key=lambda entry: entry.child("platform").get("variant", ""))
    for entry in entries:
        if not entry.child("platform").raw:
            return entry
    offered = ", ".join(dict.fromkeys(map(_platform, entries)))[:200] or "nothing"
    raise Refusal(422, f"{name} has no image for {wanted}, only for {offered}")


def _platform(entry: Fields) -> str:
    return "/".join(entry.child("platform").get(key, "") for key in ("os", "architecture"))


def _digest(descriptor: Fields) -> str:
    if not DIGEST.fullmatch(digest := descriptor.get("digest", "")):
        raise Malformed(f"{descriptor.path}.digest is not a SHA-256 digest")
    return digest
