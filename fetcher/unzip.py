"""Unpacks a zip on several cores, within its limits, and never outside its folder."""

import contextlib
import errno
import os
import stat
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fetcher import cores, forks, threads, volumes
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.zips import Damaged, Entry, Zip
from shared.errors import Refusal

MAX_CORES = 4  # each takes a process, and so a few megabytes
MAX_DEPTH = 200  # of folders, which are made and removed by recursion
MAX_LINK = 4096
BLOCK = 4096  # files take whole blocks of a disk
BATCH = 256 * BLOCK  # a process takes this much at a time, so that two seldom queue for one folder

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_BAD_NAMES = (
    *(errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.EISDIR),
    *(errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL, errno.EILSEQ),
)


@dataclass
class _Plan:
    space: int = 0  # on disk
    has_links: bool = False
    batches: list[int] = field(default_factory=list)  # where each begins in the zip's directory


class Unzipper:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        spare = min(MAX_CORES, cores.available(settings.path("/sys/fs/cgroup"))) - 1
        self._spare_cores = threading.Semaphore(spare)  # shared by the loads of an `infinite` pod

    def unzip(
        self, scope: Scope, source: Path, folder: Path, claim: Callable[[int], None], urgent: threading.Event
    ) -> None:
        """`claim` may refuse the disk space first. Until `urgent`, one thread works at low priority."""
        try:
            with source.open("rb", buffering=0) as file:
                archive = Zip(file.fileno())
                plan = self._survey(scope, archive)
                claim(archive.size + plan.space)
                folder.mkdir()
                with contextlib.closing(_Extraction(scope, archive, folder, plan.batches)) as extraction:
                    if not self._share_out(scope, extraction, urgent):
                        extraction.redo_in_order()
                    if plan.has_links:
                        extraction.link()
        except Damaged as error:
            raise Refusal(422, f"the archive is not a valid zip: {error}") from None

    def _survey(self, scope: Scope, archive: Zip) -> _Plan:
        """Refuses what the directory alone shows to be wrong."""
        most_entries, most_bytes = self._settings.max_archive_entries, self._settings.max_unpacked_bytes
        plan = _Plan()
        size = packed = batch_end = 0
        previous = b""
        for count, entry in enumerate(archive.entries(), 1):
            _check_name(entry)
            if plan.space >= batch_end:
                scope.check()
                plan.batches.append(entry.listed_at)
                batch_end = plan.space + BATCH
            plan.space += -(-entry.size // BLOCK) * BLOCK or BLOCK
            if (folder := entry.name.rpartition(b"/")[0]) != previous:
                plan.space += BLOCK * _steps_down(previous, folder)  # a zip need not list its folders
                previous = folder
            plan.has_links |= stat.S_ISLNK(entry.mode)
            size, packed = size + entry.size, packed + entry.packed_size
            if count > most_entries:
                raise Refusal(413, f"the zip has more than the limit of {most_entries} entries")
            if size > most_bytes:
                raise Refusal(413, f"the zip unpacks past the limit of {most_bytes} bytes")
            if packed > archive.size:
                raise Damaged("its entries overlap")
        return plan

    def _share_out(self, scope: Scope, extraction: "_Extraction", urgent: threading.Event) -> bool:
        """False if a name came twice, or if a copy of this process failed, which cannot tell us why."""
        copies = 0
        try:
            if not urgent.is_set():
                threads.Task(lambda: extraction.work(until=urgent), low_priority=True).join()
            while copies < extraction.waiting - 1 and self._spare_cores.acquire(blocking=False):
                copies += 1
            return forks.together(scope, extraction.work, copies, extraction.files)
        except FileExistsError:
            return False
        finally:
            for _ in range(copies):
                self._spare_cores.release()


class _Extraction:
    """It keeps nothing for each entry. What must come later takes another walk through the directory."""

    def __init__(self, scope: Scope, archive: Zip, folder: Path, batches: list[int]) -> None:
        self._scope = scope
        self._archive = archive
        self._batches = batches
        self._path = os.fsencode(folder.resolve())
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self.files = (archive.descriptor, self._folder)

    @property
    def waiting(self) -> int:
        return len(self._batches) - self._take(0)

    def close(self) -> None:
        os.close(self._folder)

    def work(self, until: threading.Event | None = None) -> None:
        """Writes batches until none waits. Any number of processes may, and no file is written twice."""
        with _bad_names_refused(but=errno.EEXIST):
            while not (until and until.is_set()) and (batch := self._take(1)) < len(self._batches):
                for entry in self._archive.entries(*self._batches[batch : batch + 2]):
                    self._write(entry)

    def redo_in_order(self) -> None:
        """So that the last entry of a name wins."""
        with _bad_names_refused():
            for entry in self._archive.entries():
                try:
                    self._write(entry)
                except FileExistsError:
                    if stat.S_ISDIR(entry.mode):
                        raise
                    os.unlink(entry.name, dir_fd=self._folder)
                    self._write(entry)

    def link(self) -> None:
        """Links come last, when every folder exists, so that nothing is written through one."""
        with _bad_names_refused():
            for entry, path in self._links():
                if entry.size > MAX_LINK or b"\0" in (target := b"".join(self._archive.content(entry))):
                    raise Damaged(f"the link {entry} names no path")
                if target.startswith(b"/"):
                    raise Refusal(422, f"the zip's link {entry} escapes its folder")
                if os.path.islink(path):  # noqa: PTH114 - names are bytes
                    os.unlink(entry.name, dir_fd=self._folder)
                os.symlink(target, entry.name, dir_fd=self._folder)
            for entry, path in self._links():
                if volumes.link_escapes(path, self._path):
                    raise Refusal(422, f"the zip's link {entry} escapes its folder")

    def _links(self) -> Iterator[tuple[Entry, bytes]]:
        for entry in self._archive.entries():
            self._scope.check()
            if stat.S_ISLNK(entry.mode):
                yield entry, self._path + b"/" + entry.name

    def _take(self, count: int) -> int:
        """The next batch. The open zip's position is the counter: forks share it, reads ignore it."""
        return os.lseek(self._archive.descriptor, count, os.SEEK_CUR) - count

    def _write(self, entry: Entry) -> None:
        self._scope.check()
        if stat.S_ISDIR(entry.mode):
            return self._make_folder(entry.name.rstrip(b"/"))
        if stat.S_ISLNK(entry.mode):
            return self._make_folder(entry.name.rpartition(b"/")[0])
        mode = 0o755 if entry.mode & 0o111 else 0o644
        try:
            file = os.open(entry.name, _NEW_FILE, mode, dir_fd=self._folder)
        except FileNotFoundError:  # not every tool writes entries for folders
            self._make_folder(entry.name.rpartition(b"/")[0])
            file = os.open(entry.name, _NEW_FILE, mode, dir_fd=self._folder)
        try:
            for piece in self._archive.content(entry):
                self._scope.check()
                while piece:
                    piece = piece[os.write(file, piece) :]
        finally:
            os.close(file)
        return None

    def _make_folder(self, name: bytes) -> None:
        try:
            os.mkdir(name or b".", dir_fd=self._folder)
        except OSError:  # it exists, or its parent does not
            os.makedirs(self._path + b"/" + name, exist_ok=True)  # noqa: PTH103 - names are bytes


def _steps_down(start: bytes, end: bytes) -> int:
    """How many folders are entered on the way from one to the other."""
    parts = end.split(b"/") if end else []
    in_common = 0
    for left, entered in zip(start.split(b"/"), parts, strict=False):
        if left != entered:
            break
        in_common += 1
    return len(parts) - in_common


def _check_name(entry: Entry) -> None:
    parts = entry.name.split(b"/")
    if b".." in parts or (entry.name.startswith(b"/") and any(parts)):  # some tools list "/" itself
        raise Refusal(422, f"the zip's entry {entry} escapes its folder")
    if b"\0" in entry.name or len(parts) > MAX_DEPTH or len(entry.name) > MAX_LINK:
        raise Damaged(f"{entry} is too deep or no name for a file")


@contextlib.contextmanager
def _bad_names_refused(but: int = 0) -> Iterator[None]:
    """Tells what a zip's names can cause from faults of the disk."""
    try:
        yield
    except RecursionError:
        raise Damaged("its links are nested too deeply") from None
    except OSError as error:
        if error.errno not in _BAD_NAMES or error.errno == but:
            raise
        raise Damaged(error.strerror) from None
