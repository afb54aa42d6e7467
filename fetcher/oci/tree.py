"""Lays an image's layers over one another, within the limits, and never outside their folder.

Every path is walked a folder at a time with no link followed, so nothing is written through one.
"""

import contextlib
import errno
import os
import tarfile
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path

from fetcher import volumes
from fetcher.oci import tars
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.unzip import BLOCK, MAX_DEPTH, MAX_LINK
from shared.errors import Refusal

WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
TOP = "root"  # the first part of every path, so that the image's root has a parent as any folder does

Parts = tuple[str, ...]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NO_FOLDER = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_BAD_NAMES = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ, errno.EMLINK)


class Tree:
    def __init__(
        self, scope: Scope, settings: Settings, work: Path, sub_path: str, claim: Callable[[int], None]
    ) -> None:
        """`claim` is told the disk space that the files are about to take, and may refuse it."""
        self._scope = scope
        self._settings = settings
        self._work = work
        self._wanted = (TOP, *filter(None, sub_path.split("/")))
        self._claim = claim
        self._entries = self._size = self._space = 0
        self._has_links = False

    def build(self, layers: Sequence[Path], target: Path) -> Generator[None, None, None]:
        """Unpacks into `target`. It yields often, so that another thread can take over the work."""
        (self._work / TOP).mkdir()
        try:
            for number, layer in enumerate(layers):
                if number:  # a pass of its own, since a whiteout hides nothing of its own layer
                    yield from self._hide(layer)
                yield from self._add(layer)
            self._move(target)
            if self._has_links:
                self._check_links(target.resolve(), target)
        except OSError as error:
            if error.errno not in _BAD_NAMES:
                raise
            raise tars.Damaged(error.strerror) from None
        except RecursionError:
            raise tars.Damaged("its links are nested too deeply") from None

    def _hide(self, layer: Path) -> Iterator[None]:
        for entry, _ in tars.entries(self._scope, layer):
            *folder, name = _parts(entry.name)
            if name.startswith(WHITEOUT) and name.removeprefix(WHITEOUT) not in ("", ".", ".."):
                *above, hidden = folder if name == OPAQUE else (*folder, name.removeprefix(WHITEOUT))
                with contextlib.suppress(FileNotFoundError), self._opened(above) as parent:
                    if _remove(hidden, parent) and name == OPAQUE:
                        os.mkdir(hidden, dir_fd=parent)
            yield

    def _add(self, layer: Path) -> Iterator[None]:
        for entry, content in tars.entries(self._scope, layer):
            yield
            parts = _parts(entry.name)
            # What lies above the subPath counts too, since it may take the place of that folder.
            on_the_way = parts[: len(self._wanted)] == self._wanted[: len(parts)]
            if not on_the_way or len(parts) == 1 or any(part.startswith(WHITEOUT) for part in parts):
                continue
            with self._opened(parts if entry.isdir() else parts[:-1], make=True) as folder:
                if entry.isdir():
                    continue
                self._grow(entry.size)
                _remove(parts[-1], folder)
                if entry.isreg():
                    mode = 0o755 if entry.mode & 0o111 else 0o644
                    new = os.open(parts[-1], os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
                    with os.fdopen(new, "wb") as file:
                        for chunk in content:
                            self._scope.check()
                            file.write(chunk)
                            yield
                elif entry.issym() or entry.islnk():
                    self._link(entry, parts[-1], folder)

    def _link(self, entry: tarfile.TarInfo, name: str, folder: int) -> None:
        if not entry.linkname or "\0" in entry.linkname:
            raise tars.Damaged(f"the link {entry.name[:200]!r} names no path")
        if entry.issym():
            self._has_links = True
            os.symlink(entry.linkname, name, dir_fd=folder)
            return
        *above, original = _parts(entry.linkname)
        try:
            with self._opened(above) as source:
                os.link(original, name, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)
        except (FileNotFoundError, PermissionError):  # the second, of a folder
            raise Refusal(
                422, f"the image's hard link {entry.name[:200]!r} leads to no file of the package"
            ) from None

    def _move(self, target: Path) -> None:
        try:
            with self._opened(self._wanted):
                self._work.joinpath(*self._wanted).rename(target)
        except FileNotFoundError:
            raise Refusal(
                422, f"the subPath {'/'.join(self._wanted[1:])[:200]!r} is no folder of the image"
            ) from None

    def _check_links(self, root: Path, folder: Path) -> None:
        """Last, since a later layer can change where a link leads."""
        with os.scandir(folder) as children:
            for child in children:
                self._scope.check()
                if child.is_dir(follow_symlinks=False):
                    self._check_links(root, Path(child))
                elif child.is_symlink() and volumes.link_escapes(os.fsencode(child), bytes(root)):
                    name = os.path.relpath(folder.resolve() / child.name, root)
                    raise Refusal(422, f"the image's link {name[:200]!r} escapes its folder")

    @contextlib.contextmanager
    def _opened(self, parts: Sequence[str], *, make: bool = False) -> Iterator[int]:
        """Opens a folder. A part that is no folder is replaced with `make`, or raises FileNotFoundError."""
        folder = os.open(self._work, _FOLDER)
        try:
            for name in parts:
                try:
                    inner = os.open(name, _FOLDER, dir_fd=folder)
                except OSError as error:
                    if error.errno not in _NO_FOLDER:
                        raise
                    if not make:
                        raise FileNotFoundError from None
                    self._grow(0)
                    _remove(name, folder)
                    os.mkdir(name, dir_fd=folder)
                    inner = os.open(name, _FOLDER, dir_fd=folder)
                os.close(folder)
                folder = inner
            yield folder
        finally:
            os.close(folder)

    def _grow(self, size: int) -> None:
        """Counts one entry against the limits. What a later layer removes still counts."""
        most_entries, most_bytes = self._settings.max_archive_entries, self._settings.max_unpacked_bytes
        self._entries, self._size = self._entries + 1, self._size + size
        if self._entries > most_entries:
            raise Refusal(413, f"the image has more than the limit of {most_entries} entries")
        if self._size > most_bytes:
            raise Refusal(413, f"the image unpacks past the limit of {most_bytes} bytes")
        self._space += -(-size // BLOCK) * BLOCK or BLOCK
        self._claim(self._space)


def _parts(name: str) -> Parts:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts or (name.startswith("/") and parts):
        raise Refusal(422, f"the image's entry {name[:200]!r} escapes its folder")
    if "\0" in name or len(parts) > MAX_DEPTH or len(name) > MAX_LINK:
        raise tars.Damaged(f"{name[:200]!r} is too deep or no name for a file")
    return TOP, *parts


def _remove(name: str, folder: int) -> bool:
    """False if it was not there."""

    def there() -> bool:
        with contextlib.suppress(FileNotFoundError):
            return bool(os.lstat(name, dir_fd=folder))
        return False

    if not there():
        return False
    volumes.remove_at(name, folder)
    if there():
        raise OSError(errno.EIO, "a lower layer's files cannot be removed")
    return True
