"""Files in the volumes that the author's containers share, who may put a link anywhere at any moment.

No link is ever followed. So a path may lead only as far as a volume's own folder, and one name into it.
Below that, each folder is opened from the one above, and each file is new.
"""

import contextlib
import os
from collections.abc import Callable, Container, Iterable, Iterator
from io import FileIO
from pathlib import Path
from typing import BinaryIO

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL  # which fails at a link too
NO_FOLDER = (FileNotFoundError, NotADirectoryError)  # a link is the second

Maker = Callable[[str, int], None]  # gets a name that is no folder, and the folder that it is in


@contextlib.contextmanager
def opened(start: Path | int, parts: Iterable[str] = (), make: Maker | None = None) -> Iterator[int]:
    """The descriptor of a folder."""
    folder = os.dup(start) if isinstance(start, int) else os.open(start, _FOLDER)
    try:
        for name in parts:
            try:
                inner = os.open(name, _FOLDER, dir_fd=folder)
            except NO_FOLDER:
                if not make:
                    raise
                make(name, folder)
                inner = os.open(name, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def make(name: str, parent: int) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)


def create(name: Path | str, mode: int, parent: int | None = None) -> BinaryIO:
    return os.fdopen(os.open(name, NEW_FILE, mode, dir_fd=parent), "r+b")


def read(name: Path | str, parent: int | None = None) -> FileIO:
    """It does not wait, should a pipe have taken the file's place."""
    return FileIO(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent))


def remove(name: Path | str, parent: int | None = None) -> None:
    """If it is there. Unlike `shutil.rmtree`, it never holds a folder's whole listing in memory."""
    with contextlib.suppress(FileNotFoundError):
        try:
            os.unlink(name, dir_fd=parent)
        except (IsADirectoryError, PermissionError):
            with opened(Path(name)) if parent is None else opened(parent, [str(name)]) as folder:
                empty(folder)
            os.rmdir(name, dir_fd=parent)


def empty(folder: int, but: Container[str] = ()) -> None:
    with os.scandir(folder) as children:
        discard((child.name for child in children if child.name not in but), folder)


def discard(names: Iterable[Path | str], parent: int | None = None) -> None:
    """Removes as much as we may: a runtime of another user can leave folders of its own in the code."""
    for name in names:
        with contextlib.suppress(OSError, RecursionError):
            remove(name, parent)
