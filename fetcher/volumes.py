"""The pod's volumes: where code is prepared, and how it gets to where the runtime sees it.

Code arrives by a rename, which works only within one mount. So as a rule /userfunc is a folder of the
fetcher's private volume, and whatever lies beside that folder is out of every function's sight.
"""

import contextlib
import os
from pathlib import Path

from fetcher import folders
from fetcher.bundle import Bundle
from fetcher.settings import Settings
from shared.errors import Refusal, UserError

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
            self._code = (inner if self.private else self.visible).resolve()
            self._scratch = state if self.private else self._code
            self.loaded = self._mark.exists()
            self.epoch = int(self._epoch.read_bytes() or 0) if self._epoch.exists() else 0
            folders.discard(self._scratch.glob(f"{self._prefix}*"))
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

    def place(self, filename: str, bundle: Bundle, mounts: Folders, state_token: bytes) -> None:
        """From here on the pod counts as loaded."""
        self.loaded = True
        self._mark.touch()
        (self._filenames / filename).touch()
        for path, files in mounts.items():
            self._fill(path, files)
        if state_token:
            with folders.opened(self._code) as code:
                _write(code, STATE_TOKEN, state_token, 0o444)
        unpacked = os.path.lexists(bundle.folder)
        if unpacked and os.path.lexists(bundle.file):  # an image leaves no file
            bundle.file.rename(self._code / f"{filename}.tmp")  # as Fission does; the .NET 8 runtime reads it
        (bundle.folder if unpacked else bundle.file).rename(self._code / filename)

    def withdraw(self, filename: str) -> list[Path]:
        """Takes an earlier load's code away at once, and gives the paths that are left to remove."""
        moved = []
        for path in filter(os.path.lexists, (f"{self._code}/{filename}", f"{self._code}/{filename}.tmp")):
            with contextlib.suppress(FileNotFoundError):
                moved.append(Path(path).rename(self.scratch()))
        if self.loaded:
            (self._filenames / filename).unlink(missing_ok=True)
        return moved

    def _fill(self, path: str, files: dict[str, bytes]) -> None:
        _, name, *parts = path.split("/")
        (volume := self._settings.path(name)).mkdir(exist_ok=True)
        try:
            with folders.opened(volume.resolve(), parts, folders.make) as folder:
                for key, content in files.items():
                    _write(folder, key, content, READABLE)
                if self._settings.multiple_functions:  # keys that the object had at an earlier load
                    folders.empty(folder, but=files)
        except NotADirectoryError:
            raise Refusal(422, f"cannot write to {path}: a link or a file is in the way") from None


def _write(folder: int, name: str, content: bytes, mode: int) -> None:
    """It appears whole, since an `infinite` pod's other functions may be reading it."""
    with folders.create(partial := f"..{os.urandom(8).hex()}", mode, folder) as file:
        file.write(content)
    os.rename(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
