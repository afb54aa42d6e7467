"""Reads a function's Secrets and ConfigMaps, and lays their keys out as files with one source each."""

from collections.abc import Callable
from pathlib import PurePosixPath

from fetcher.cluster import Cluster
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.tree import Quota
from fetcher.volumes import Folders
from shared.errors import Refusal
from shared.protocol import Load, Reference

READS_AT_ONCE = 4


class Mounts:
    def __init__(self, order: Load, settings: Settings) -> None:
        self._quota = Quota(settings, "the list of Secrets and ConfigMaps")
        self._folders: dict[tuple[str, Reference], set[str]] = {}  # of each object, which is read once
        self._keys: dict[tuple[str, Reference], dict[str, bytes]] = {}
        for kind, root, mounts in [
            ("Secret", "/secrets", order.secrets),
            ("ConfigMap", "/configs", order.config_maps),
        ]:
            for mount in mounts:
                source = mount.source.within(settings.pod_namespace)
                self._folders.setdefault((kind, source), set()).add(f"{root}/{mount.path or source}")

    def readers(self, scope: Scope, cluster: Cluster) -> list[Callable[[], None]]:
        """Calls that read the objects side by side."""
        waiting = iter(self._folders)

        def read() -> None:
            for kind, source in waiting:
                keys = cluster.secret if kind == "Secret" else cluster.config_map
                self._keys[kind, source] = found = keys(scope, source)
                for folder in self._folders[kind, source]:
                    for size in [0] * folder.count("/") + list(map(len, found.values())):
                        self._quota.add(size)

        return [read] * min(len(self._folders), READS_AT_ONCE)

    def lay_out(self) -> Folders:
        places = [(*item, folder) for item, folders in self._folders.items() for folder in sorted(folders)]
        files: Folders = {folder: {} for *_, folder in places}
        owners: dict[str, str] = {}  # of every folder and file
        for kind, source, folder in places:
            owners |= dict.fromkeys([folder, *map(str, PurePosixPath(folder).parents)], f"{kind} {source}")
        for kind, source, folder in places:
            for key, content in self._keys[kind, source].items():
                if other := owners.get(file := f"{folder}/{key}"):
                    raise Refusal(422, f"{other} and {kind} {source} would both write {file}")
                owners[file], files[folder][key] = f"{kind} {source}", content
        return files
