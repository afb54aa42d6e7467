"""What the files of a load say once the runtime has had them."""

import contextlib
import os
from itertools import islice
from pathlib import Path

from fetcher import folders

LOOKED_AT = 100  # names in a folder
_LITTER = {"__MACOSX", ".DS_Store", "__pycache__"}
_UNUSUAL = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"7z\xbc\xaf": "7z",
    b"Rar!": "RAR",
}
_TAR_MARK_AT = 257


def likely_mistake(code: Path, entry_point: str) -> str:
    """For a load that has failed: how its archive was made, if that is seldom meant."""
    with contextlib.suppress(OSError):
        if names := _names(code):
            folder, *others = {*names} - _LITTER or {""}
            if not others and _names(code, folder) and not entry_point.startswith(folder):
                return f"all of the archive is in the folder {folder[:80]!r}: pack that folder's contents"
            return ""
        with folders.read(code) as file:
            start = file.read(_TAR_MARK_AT + 5)
        kinds = [kind for mark, kind in _UNUSUAL.items() if start.startswith(mark)]
        if kinds := kinds or ["tar"] * start.startswith(b"ustar", _TAR_MARK_AT):
            return f"the archive is a {kinds[0]} file, and only a zip is unpacked"
    return ""


def cached(code: Path) -> set[str]:
    return set(_names(code, "__pycache__"))


def other_python(written: set[str], shipped: str) -> str:
    """The runtime's, going by the bytecode that it has `written` beside the entry point's."""
    tags = {name.split(".")[1] for name in written if name.endswith(".pyc")}
    return min(tags - {shipped.partition(".")[0], "pyc"}, default="")


def _names(code: Path, *inner: str) -> list[str]:
    with contextlib.suppress(OSError), folders.opened(code, inner) as folder, os.scandir(folder) as children:
        return [child.name for child in islice(children, LOOKED_AT)]
    return []
