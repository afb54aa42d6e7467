"""Turns an image into a folder. Nothing is unpacked until every layer has arrived true to its digest."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

from fetcher import download, retry, volumes
from fetcher.archives import Image
from fetcher.bundle import Bundle
from fetcher.cluster import Cluster
from fetcher.download import Downloader
from fetcher.oci import manifests, tars
from fetcher.oci.logins import Logins
from fetcher.oci.manifests import Layer
from fetcher.oci.names import Name
from fetcher.oci.registry import Registry
from fetcher.oci.tree import Tree
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.threads import Task
from shared.errors import Refusal


def pull(
    scope: Scope, image: Image, bundle: Bundle, settings: Settings, cluster: Cluster, downloader: Downloader
) -> None:
    """The bundle's file is a folder to work in meanwhile, and is gone at the end."""
    name, limit = Name.parse(image.name), settings.max_archive_bytes
    logins = Logins(cluster, settings.pod_namespace, image.pull_secrets)
    registry = Registry(scope, name, logins, downloader, settings.insecure_registries)
    layers = manifests.layers(scope, registry, name, image.digest)
    files = {layer: bundle.file / layer.digest for layer in layers}  # a layer may be listed twice
    if (packed := sum(layer.size for layer in files)) > limit:
        raise Refusal(413, f"{name} is larger than the limit of {limit} bytes")
    bundle.claim(packed)
    bundle.file.mkdir()
    for layer, file in files.items():
        save = functools.partial(_save, scope, registry, layer, file, lambda: bundle.claim(packed))
        retry.patiently(scope, f"pull {name}", save)

    bundle.unpacked = bundle.folder
    tree = Tree(scope, settings, bundle.file, image.sub_path, lambda space: bundle.claim(packed + space))
    try:
        with contextlib.closing(tree.build([files[layer] for layer in layers], bundle.folder)) as steps:
            if not bundle.urgent.is_set():
                Task(lambda: any(bundle.urgent.is_set() for _ in steps), low_priority=True).join()
            for _ in steps:
                pass
    except tars.Damaged as error:
        raise Refusal(422, f"a layer of {name} is not a valid tar: {error}") from None
    volumes.remove(bundle.file)


def _save(scope: Scope, registry: Registry, layer: Layer, file: Path, alive: Callable[[], None]) -> None:
    def make_room(size: int) -> None:
        if size > layer.size:
            raise Refusal(422, f"the layer {layer.digest} is larger than its manifest says")
        alive()

    with registry.open(f"blobs/{layer.digest}") as reply:
        found = f"sha256:{download.write(scope, reply, file, make_room, hashed=True)}"
    if found != layer.digest:
        raise Refusal(422, f"the layer {layer.digest} arrived with the digest {found}")
