"""What zips and images have in common: the limits, and a folder that nothing in them may lead out of."""

import contextlib
import errno
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fetcher import folders
from fetcher.scope import Scope
from fetcher.settings import Settings
from shared.errors import Refusal

MAX_DEPTH = 200  # of folders, which are removed by recursion
MAX_PATH = 4096
BLOCK = 4096  # files, folders and links take whole blocks of a disk
RECORD = 512  # and besides, an inode and the longest name

Parts = tuple[str, ...]

_BAD_NAMES = (
    *(errno.EEXIST, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EMLINK),
    *(errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL, errno.EILSEQ),
)


class Damaged(Exception):
    """The message completes "it is not a valid zip: ", or tar."""


class Quota:
    """Counts what an input makes, before it is made. `claim` is told the space so far, and may refuse it."""

    def __init__(
        self, settings: Settings, what: str, claim: Callable[[int], object] = int, times: int = 1
    ) -> None:
        self._what = what
        self._claim = claim
        self._most_entries = times * settings.max_archive_entries
        self._most_space = times * settings.max_unpacked_bytes
        self._entries = self.space = 0

    def add(self, size: int = 0, entries: int = 1) -> None:
        self._entries += entries
        self.space += (-(-size // BLOCK) * BLOCK or BLOCK) + RECORD
        if self._entries > self._most_entries:
            raise Refusal(413, f"{self._what} has more than the limit of {self._most_entries} entries")
        if self.space > self._most_space:
            raise Refusal(413, f"{self._what} unpacks past the limit of {self._most_space} bytes")
        self._claim(self.space)


class Tree:
    def __init__(self, scope: Scope, root: int, held: contextlib.ExitStack) -> None:
        self._scope = scope
        self._held = held
        self._entered: Parts | None = ()
        self.root = self.current = root

    def enter(self, parts: Parts, make: folders.Maker | None = None) -> int:
        """A folder, which stays open until another is entered, since its entries mostly come together."""
        if parts != self._entered:
            self._entered = None
            self._held.close()
            self.current = self._held.enter_context(folders.opened(self.root, parts, make))
            self._entered = parts
        return self.current

    def write(self, name: str, mode: int, content: Iterable[bytes]) -> Iterator[None]:
        """A new file in the current folder, a piece at each step. Of `mode`, only "executable" is kept."""
        file = os.open(name, folders.NEW_FILE, 0o755 if mode & 0o111 else 0o644, dir_fd=self.current)
        try:  # with no file object, which would cost more than a small file's content
            for piece in content:
                self._scope.check()
                while piece:
                    piece = piece[os.write(file, piece) :]
                yield
        finally:
            os.close(file)

    def link(self, name: str, target: str) -> None:
        if not target or "\0" in target:
            raise Damaged(f"the link {name[:200]!r} names no path")
        os.symlink(target, name, dir_fd=self.current)

    def check_links(self, folder: int, path: Parts = ()) -> None:
        """When all is written, since a later entry can change where a link leads."""
        with os.scandir(folder) as children:
            for child in children:
                self._scope.check()
                if child.is_dir(follow_symlinks=False):
                    with folders.opened(folder, [child.name]) as inner:
                        self.check_links(inner, (*path, child.name))
                elif child.is_symlink() and _escapes(child.name, folder, len(path)):
                    name = "/".join((*path, child.name))[:200]
                    raise Refusal(
                        422, f"the link {name!r} escapes its folder, or has `..` after what is no folder"
                    )


@contextlib.contextmanager
def new(scope: Scope, path: Path) -> Iterator[Tree]:
    """Within it, what an archive's names can cause is told from faults of the disk."""
    path.mkdir()
    try:
        with folders.opened(path) as root, contextlib.ExitStack() as held:
            yield Tree(scope, root, held)
    except OSError as error:
        if error.errno not in _BAD_NAMES:
            raise
        raise Damaged(error.strerror) from None


def parts_of(name: str) -> Parts:
    if "\0" in name or len(name) > MAX_PATH or len(parts := _split(name)) > MAX_DEPTH:
        raise Damaged(f"{name[:200]!r} is too deep or no name for a file")
    if ".." in parts or (name.startswith("/") and parts):  # some tools list "/" itself
        raise Refusal(422, f"the entry {name[:200]!r} escapes its folder")
    return parts


def _split(path: str) -> Parts:
    return tuple([part for part in path.split("/") if part not in ("", ".")])


def _escapes(link: str, folder: int, depth: int) -> bool:
    """A link stays within if it climbs only out of real folders, and never above the top.

    After its last `..` it goes down, or through links that pass this test too. So none need be followed.
    """
    parts = _split(target := os.readlink(link, dir_fd=folder))
    climb = parts[: len(parts) - parts[::-1].index("..")] if ".." in parts else ()
    depths = itertools.accumulate((-1 if part == ".." else 1 for part in climb), initial=depth)
    with contextlib.suppress(*folders.NO_FOLDER):
        if not target.startswith("/") and min(depths) >= 0:
            with folders.opened(folder, climb):
                return False
    return True
