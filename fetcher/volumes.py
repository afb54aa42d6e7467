"""The pod's volumes: where code is prepared, and how it gets to where the runtime sees it.

Code arrives by a rename, which works only within one mount. So as a rule /userfunc is a folder of the
fetcher's private volume, and whatever lies beside that folder is out of every function's sight.
"""

import contextlib
import errno
import os
from pathlib import Path

from fetcher.settings import Settings
from shared.errors import UserError

READABLE = 0o755  # the runtime may be another user, and Fission's files are executable
STATE_TOKEN = ".fission-state-token"

Folders = dict[str, dict[str, bytes]]  # by their paths in the pod


class Volumes:
    """Not thread-safe, except for `scratch`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        state, self.visible = settings.path("/var/run/warmpool"), settings.path("/userfunc")
        self._mark = state / "loaded"  # these three outlive a restart of the container
        self._filenames = state / "filenames"
        self._epoch = state / "epoch"
        self._prefix = f".fetcher-{settings.pod_uid}-"  # a volume of the user's may serve other pods too
        try:
            for folder in (self.visible, self._filenames):
                folder.mkdir(parents=True, exist_ok=True)
            inner = state / "userfunc"
            self.private = inner.exists() and inner.samefile(self.visible)
            self._code, self._scratch = (inner, state) if self.private else (self.visible, self.visible)
            self.loaded = self._mark.exists()
            self.epoch = int(self._epoch.read_bytes() or 0) if self._epoch.exists() else 0
            remove(*self._scratch.glob(f"{self._prefix}*"))
        except OSError as error:
            raise UserError(f"cannot use {error.filename}: {error.strerror}") from None

    def scratch(self) -> Path:
        """A new name, which no link in a zip can guess. What is left under one goes at the next start."""
        return self._scratch / f"{self._prefix}{os.urandom(8).hex()}"

    def filenames(self) -> list[str]:
        """Of the code in place. Runtimes keep files of their own beside it."""
        return [path.name for path in self._filenames.iterdir()]

    def keep_epoch(self, epoch: int) -> None:
        partial = self._epoch.with_suffix(".partial")
        partial.write_bytes(b"%d" % epoch)
        partial.rename(self._epoch)
        self.epoch = epoch

    def place(
        self, filename: str, file: Path, unpacked: Path | None, folders: Folders, state_token: bytes
    ) -> None:
        """From here on the pod counts as loaded."""
        self.loaded = True
        self._mark.touch()
        (self._filenames / filename).touch()
        for path, files in folders.items():
            self._fill(self._settings.path(path), files)
        if state_token:
            _write(self._code / STATE_TOKEN, state_token, 0o444)
        if unpacked and file.exists():  # an image leaves no file
            file.rename(self._code / f"{filename}.tmp")  # as Fission leaves it; the .NET 8 runtime reads it
        (unpacked or file).rename(self._code / filename)

    def withdraw(self, filename: str) -> list[Path]:
        """Takes an earlier load's code away at once, and gives the paths that are left to remove."""
        moved = []
        for name in (filename, f"{filename}.tmp"):
            with contextlib.suppress(FileNotFoundError):
                moved.append((self._code / name).rename(self.scratch()))
        (self._filenames / filename).unlink(missing_ok=True)
        return moved

    def _fill(self, folder: Path, files: dict[str, bytes]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for key, content in files.items():
            _write(folder / key, content, READABLE)
        if self._settings.multiple_functions:  # keys that the object had at an earlier load
            remove(*(path for path in folder.iterdir() if path.name not in files))


def remove(*paths: Path) -> None:
    """As much as we may: a runtime of another user can leave folders of its own in the code."""
    for path in paths:
        remove_at(str(path), None)


def remove_at(name: str, parent: int | None) -> None:
    """Follows no link. Unlike `shutil.rmtree`, it never holds a folder's whole listing in memory."""
    with contextlib.suppress(OSError, RecursionError):
        try:
            os.unlink(name, dir_fd=parent)
        except (IsADirectoryError, PermissionError):
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                with os.scandir(folder) as children:
                    for child in children:
                        remove_at(child.name, folder)
            finally:
                os.close(folder)
            os.rmdir(name, dir_fd=parent)


def _write(file: Path, content: bytes, mode: int) -> None:
    """It appears whole, since an `infinite` pod's other functions may be reading it."""
    partial = file.with_name(f"..{os.urandom(8).hex()}")
    partial.write_bytes(content)
    partial.chmod(mode)
    partial.rename(file)


def link_escapes(link: bytes, folder: bytes) -> bool:
    """`folder` has no links in it. A path too long to look at may hide one, which the kernel would follow."""
    try:
        os.path.realpath(link, strict=True)
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return True
    return not (os.path.realpath(link) + b"/").startswith(folder + b"/")
