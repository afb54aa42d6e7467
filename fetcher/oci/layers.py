"""Lays an image's layers over one another, within the limits."""

import contextlib
import os
import tarfile
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import BinaryIO

from fetcher import folders, tree
from fetcher.bundle import MAX_RECORDS
from fetcher.oci import tars
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.tree import Parts, Quota, Tree
from shared.errors import Refusal

WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
TOP = "root"  # the first part of every path, so that the image's root has a parent as any folder does
READ_LIMIT = 4  # times the limits: headers, whiteouts and what is outside the subPath take only time


class Layers:
    def __init__(
        self, scope: Scope, settings: Settings, work: Tree, sub_path: str, claim: Callable[[int], None]
    ) -> None:
        self._scope = scope
        self._tree = work
        self._wanted = (TOP, *filter(None, sub_path.split("/")))
        self._made = Quota(settings, "the image", claim)  # what a later layer removes still counts
        self._read_to_hide, self._read_to_add = (
            Quota(settings, "the image, with all that is skipped,", times=READ_LIMIT) for _ in range(2)
        )
        self._has_links = False
        self.records: dict[Parts, int] = {}  # the files named RECORD, with their times
        work.enter((TOP,), folders.make)

    def apply(self, layer: BinaryIO) -> Generator[None, None, None]:
        """It yields often, so that another thread can take over the work."""
        if self._made.space:  # a pass of its own, since a whiteout hides nothing of its own layer
            for entry, _ in tars.entries(self._scope, layer, self._read_to_hide):
                self._hide(_parts(entry.name))
                yield
        for entry, content in tars.entries(self._scope, layer, self._read_to_add):
            yield from self._add(entry, content)
            yield

    def move_to(self, target: Path) -> None:
        try:
            folder = self._tree.enter(self._wanted)
        except folders.NO_FOLDER:
            sub_path = "/".join(self._wanted[1:])[:200]
            raise Refusal(422, f"the subPath {sub_path!r} is no folder of the image") from None
        if self._has_links:
            self._tree.check_links(folder)
        os.rename(self._wanted[-1], target, src_dir_fd=self._tree.enter(self._wanted[:-1]))

    def _hide(self, parts: Parts) -> None:
        *folder, name = parts
        if name.startswith(WHITEOUT) and name.removeprefix(WHITEOUT) not in ("", ".", ".."):
            *above, hidden = folder if name == OPAQUE else (*folder, name.removeprefix(WHITEOUT))
            with contextlib.suppress(*folders.NO_FOLDER):
                parent = self._tree.enter(tuple(above))
                os.lstat(hidden, dir_fd=parent)  # an opaque whiteout makes no folder where there was nothing
                folders.remove(hidden, parent)
                if name == OPAQUE:
                    os.mkdir(hidden, dir_fd=parent)

    def _add(self, entry: tarfile.TarInfo, content: Iterator[bytes]) -> Iterator[None]:
        parts = _parts(entry.name)
        # What lies above the subPath counts too, since it may take the place of that folder.
        on_the_way = parts[: len(self._wanted)] == self._wanted[: len(parts)]
        if not on_the_way or len(parts) == 1 or any(part.startswith(WHITEOUT) for part in parts):
            return
        folder = self._tree.enter(parts if entry.isdir() else parts[:-1], self._replace_with_folder)
        if entry.isdir():
            return
        self._made.add(entry.size)
        folders.remove(parts[-1], folder)
        if entry.isreg():
            if parts[-1] == "RECORD" and len(self.records) < MAX_RECORDS:
                self.records[parts[len(self._wanted) :]] = int(entry.mtime)
            yield from self._tree.write(parts[-1], entry.mode, content)
        elif entry.issym():
            self._has_links = True
            self._tree.link(parts[-1], entry.linkname)
        elif entry.islnk():
            *above, original = _parts(entry.linkname)
            try:
                with folders.opened(self._tree.root, above) as source:
                    os.link(original, parts[-1], src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
            except (*folders.NO_FOLDER, PermissionError):  # the last, of a folder
                cause = f"the hard link {entry.name[:200]!r} leads to no file of the package"
                raise Refusal(422, cause) from None

    def _replace_with_folder(self, name: str, parent: int) -> None:
        self._made.add()
        folders.remove(name, parent)
        os.mkdir(name, dir_fd=parent)


def _parts(name: str) -> Parts:
    return TOP, *tree.parts_of(name.lstrip("/"))  # in a layer, that is the image's root
