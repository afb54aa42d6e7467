"""Unpacks a zip on several cores, once its directory has shown that it keeps to the limits."""

import os
import stat
from collections.abc import Iterator

from fetcher import folders, forks, tree
from fetcher.bundle import Bundle
from fetcher.scope import Scope
from fetcher.tree import Damaged, Quota, Tree
from fetcher.zips import Entry, Zip
from shared.errors import Refusal

BATCH = 256 * tree.BLOCK  # a process takes this much at a time, so that two seldom queue for one folder


def unzip(scope: Scope, descriptor: int, bundle: Bundle) -> None:
    try:
        archive = Zip(descriptor)
        batches, has_links = _survey(scope, archive, bundle)
        with tree.new(scope, bundle.folder) as target:
            extraction = _Extraction(scope, archive, target, batches)
            if not extraction.share_out(bundle):
                extraction.redo_in_order()
            if has_links:
                target.check_links(target.root)
    except Damaged as error:
        raise Refusal(422, f"the archive is not a valid zip: {error}") from None


def _survey(scope: Scope, archive: Zip, bundle: Bundle) -> tuple[list[int], bool]:
    """Where each batch begins in the directory, and whether there are links."""
    quota = Quota(bundle.settings, "the zip", bundle.unpack)
    batches, has_links, packed, batch_end = [], False, 0, 0
    counted = {hash(())}  # the folders, by hashes, so that long names take no more memory
    for entry in archive.entries():
        if quota.space >= batch_end:
            scope.check()
            batches.append(entry.listed_at)
            batch_end = quota.space + BATCH
        quota.add(entry.size)
        parts = tree.parts_of(os.fsdecode(entry.name))
        if stat.S_ISDIR(entry.mode):
            counted.add(hash(parts))
        elif not parts:
            raise Damaged(f"{entry} is no name for a file")
        elif parts[-1] == "RECORD":
            bundle.note_record(parts, archive.time_of(entry))
        while hash(parts := parts[:-1]) not in counted:  # a zip need not list its folders
            counted.add(hash(parts))
            quota.add()
        has_links |= stat.S_ISLNK(entry.mode)
        if (packed := packed + entry.packed_size) > archive.size:
            raise Damaged("its entries overlap")
    return batches, has_links


class _Extraction:
    def __init__(self, scope: Scope, archive: Zip, target: Tree, batches: list[int]) -> None:
        self._scope = scope
        self._archive = archive
        self._tree = target
        self._batches = batches
        os.lseek(archive.descriptor, 0, os.SEEK_SET)

    def share_out(self, bundle: Bundle) -> bool:
        """False if a name came twice, or if a copy of this process failed, which cannot tell us why."""
        try:
            bundle.work_until_urgent(self._work())
            copies = len(self._batches) - self._take(0) - 1
            files = self._archive.descriptor, self._tree.root, self._tree.current
            spare = forks.spare_cores(bundle.settings.path("/sys/fs/cgroup"))
            return forks.together(self._scope, lambda: list(self._work()), copies, spare, files)
        except FileExistsError:
            return False

    def redo_in_order(self) -> None:
        """So that the last entry of a name wins, if they are of one kind."""
        for entry in self._archive.entries():
            try:
                self._write(entry)
            except FileExistsError:
                name, folder = tree.parts_of(os.fsdecode(entry.name))[-1], self._tree.current
                if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode) != stat.S_ISLNK(entry.mode):
                    raise
                os.unlink(name, dir_fd=folder)
                self._write(entry)

    def _work(self) -> Iterator[None]:
        """A batch at each step, until none waits. Any number of processes may; no file is written twice."""
        while (batch := self._take(1)) < len(self._batches):
            for entry in self._archive.entries(*self._batches[batch : batch + 2]):
                self._write(entry)
            yield

    def _take(self, count: int) -> int:
        """The next batch. The open zip's position is the counter: forks share it, reads ignore it."""
        return os.lseek(self._archive.descriptor, count, os.SEEK_CUR) - count

    def _write(self, entry: Entry) -> None:
        self._scope.check()
        parts, content = tree.parts_of(os.fsdecode(entry.name)), self._archive.content(entry)
        self._tree.enter(parts if stat.S_ISDIR(entry.mode) else parts[:-1], folders.make)
        if stat.S_ISLNK(entry.mode):
            self._tree.link(parts[-1], os.fsdecode(b"".join(content)) if entry.size <= tree.MAX_PATH else "")
        elif not stat.S_ISDIR(entry.mode):
            for _ in self._tree.write(parts[-1], entry.mode, content):
                pass
