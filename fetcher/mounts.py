"""Lays out the keys of a function's Secrets and ConfigMaps as files, none of which has two sources."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from fetcher.order import Mount
from shared.errors import Refusal

Folders = dict[str, dict[str, bytes]]  # by their paths in the pod


def lay_out(contents: Mapping[Mount, Mapping[str, bytes]]) -> Folders:
    folders: Folders = {mount.folder: {} for mount in contents}
    owners: dict[str, Mount] = {}  # of every folder and file
    for mount in contents:
        path = PurePosixPath(mount.folder)
        owners |= dict.fromkeys(map(str, (path, *path.parents)), mount)
    for mount, files in contents.items():
        for key, content in files.items():
            if other := owners.get(file := f"{mount.folder}/{key}"):
                raise Refusal(422, f"{other} and {mount} would both write {file}")
            owners[file], folders[mount.folder][key] = mount, content
    return folders
