"""Turns an image into a folder. No layer is unpacked until it has arrived true to its digest."""

import contextlib
import functools
from collections.abc import Generator
from typing import BinaryIO

from fetcher import download, folders, retry, tree
from fetcher.archives import Image
from fetcher.bundle import Bundle
from fetcher.cluster import Cluster
from fetcher.download import Downloader
from fetcher.oci import manifests
from fetcher.oci.layers import Layers
from fetcher.oci.logins import Logins
from fetcher.oci.manifests import Layer
from fetcher.oci.names import Name
from fetcher.oci.registry import Registry
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.threads import Task
from shared.errors import Refusal


def pull(
    scope: Scope, image: Image, bundle: Bundle, settings: Settings, cluster: Cluster, downloader: Downloader
) -> None:
    """The bundle's file holds each layer in turn, and is gone at the end."""
    name, limit = Name.parse(image.name), settings.max_archive_bytes
    name = name._replace(version=image.digest or name.version)  # whatever its tag names by now
    logins = Logins(cluster, settings.pod_namespace, image.pull_secrets)
    registry = Registry(scope, name, logins, downloader, settings.insecure_registries)
    listed = manifests.layers(scope, registry, name)
    if (packed := sum(layer.size for layer in listed)) > limit:
        raise Refusal(413, f"{name} is larger than the limit of {limit} bytes")
    bundle.receive(packed)
    try:
        with folders.create(bundle.file, 0o600) as file, tree.new(scope, bundle.layers) as work:
            layers = Layers(scope, settings, work, image.sub_path, bundle.unpack)
            for layer in listed:
                retry.patiently(
                    scope, f"pull {name}", functools.partial(_save, scope, registry, layer, file, bundle)
                )
                _run(layers.apply(file), bundle)
            layers.move_to(bundle.folder)
    except tree.Damaged as error:
        raise Refusal(422, f"a layer of {name} is not a valid tar: {error}") from None
    folders.discard((bundle.file, bundle.layers))


def _save(scope: Scope, registry: Registry, layer: Layer, file: BinaryIO, bundle: Bundle) -> None:
    def make_room(size: int) -> None:
        if size > layer.size:
            raise Refusal(422, f"the layer {layer.digest} is larger than its manifest says")
        bundle.receive(bundle.packed)

    make_room(0)  # from here on, silence is a stall
    with registry.open(f"blobs/{layer.digest}") as reply:
        found = f"sha256:{download.write(scope, reply, file, make_room, hashed=True)}"
    if found != layer.digest:
        raise Refusal(422, f"the layer {layer.digest} arrived with the digest {found}")


def _run(steps: Generator[None, None, None], bundle: Bundle) -> None:
    """At low priority, until the bundle is urgent."""
    bundle.unpack(bundle.unpacked)
    with contextlib.closing(steps):
        if not bundle.urgent.is_set():
            Task(lambda: any(bundle.urgent.is_set() for _ in steps), low_priority=True).join()
        for _ in steps:
            pass
