"""Turns an image into a folder. No layer is unpacked until it has arrived true to its digest."""

import functools
import hashlib
from typing import BinaryIO

from fetcher import download, folders, retry, tree
from fetcher.archives import Image
from fetcher.bundle import Bundle
from fetcher.cluster import Cluster
from fetcher.oci import manifests
from fetcher.oci.layers import Layers
from fetcher.oci.logins import Logins
from fetcher.oci.manifests import Layer
from fetcher.oci.names import Name
from fetcher.oci.registry import Registry
from fetcher.scope import Scope
from shared.errors import Refusal


def pull(scope: Scope, image: Image, bundle: Bundle, cluster: Cluster) -> None:
    """The bundle's file holds each layer in turn, and is gone at the end."""
    name, settings = Name.parse(image.name), bundle.settings
    name = name._replace(version=image.digest or name.version)  # whatever its tag names by now
    logins = Logins(cluster, settings.pod_namespace, image.pull_secrets)
    registry = Registry(scope, name, logins, settings.insecure_registries)
    listed = manifests.layers(scope, registry, name)
    bundle.receive(sum(layer.size for layer in listed))
    try:
        with folders.create(bundle.file, 0o600) as file, tree.new(scope, bundle.layers) as work:
            layers = Layers(scope, settings, work, image.sub_path, bundle.unpack)
            for layer in listed:
                save = functools.partial(_save, scope, registry, layer, file, bundle)
                retry.patiently(scope, f"pull {name}", save)
                bundle.unpack(bundle.unpacked)  # from here on, silence is no stall
                bundle.work(layers.apply(file))
            layers.move_to(bundle.folder)
            for path, written in layers.records.items():
                bundle.note_record(path, written)
    except tree.Damaged as error:
        cause = f"a layer of {name} is not a valid tar: {error}"
        if titles := [layer.title for layer in listed if layer.title]:
            cause += f". It has the single file {titles[0][:80]!r}, as `oras push` stores one: push a tar"
        raise Refusal(422, cause) from None
    folders.discard((bundle.file, bundle.layers))
    if image.can_change:  # by its layers, since a manifest also changes with labels and dates
        bundle.content = hashlib.sha256("".join(layer.digest for layer in listed).encode()).hexdigest()


def _save(scope: Scope, registry: Registry, layer: Layer, file: BinaryIO, bundle: Bundle) -> None:
    def make_room(size: int) -> None:
        if size > layer.size:
            raise Refusal(422, f"the layer {layer.digest} is larger than its manifest says")
        bundle.receive(bundle.packed)

    make_room(0)
    with registry.open(f"blobs/{layer.digest}") as reply:
        found = f"sha256:{download.write(scope, reply, file, make_room, hashed=True)}"
    if found != layer.digest:
        raise Refusal(422, f"the layer {layer.digest} arrived with the digest {found}")
