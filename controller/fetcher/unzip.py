"""Unpacks a zip within its limits, and never outside its folder."""

import asyncio
import errno
import os
import shutil
import stat
import zipfile
import zlib
from pathlib import Path

from controller.fetcher.settings import Settings
from shared.errors import Refusal

# Up to here, unpacking takes less time than handing it to a thread would.
INLINE_BYTES, INLINE_ENTRIES = 256 * 1024, 32

_ENCRYPTED, _UTF8 = 0x1, 0x800
_DOS = 0
_MAX_LINK = 4096
_CORRUPT = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RecursionError)
_BAD_NAMES = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL)


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


async def unzip(source: Path, folder: Path, settings: Settings) -> None:
    try:
        with zipfile.ZipFile(source) as archive:
            entries = archive.infolist()
            size = sum(entry.file_size for entry in entries)  # zipfile reads no more than is declared
            if len(entries) > settings.max_archive_entries:
                raise Refusal(
                    413, f"the zip has more than the limit of {settings.max_archive_entries} entries"
                )
            if size > settings.max_unpacked_bytes:
                raise Refusal(413, f"the zip unpacks past the limit of {settings.max_unpacked_bytes} bytes")
            if size <= INLINE_BYTES and len(entries) <= INLINE_ENTRIES:
                return _extract(archive, folder)
            work = asyncio.get_running_loop().run_in_executor(None, _extract, archive, folder)
            try:
                await asyncio.shield(work)
            finally:  # a thread cannot be cancelled, and our caller is about to remove the folder
                await asyncio.gather(work, return_exceptions=True)
    except _CORRUPT as error:
        raise Refusal(422, f"the archive is not a valid zip: {error}") from None
    except OSError as error:
        if error.errno not in _BAD_NAMES:
            raise
        raise Refusal(422, f"the archive is not a valid zip: {error.strerror}") from None


def _extract(archive: zipfile.ZipFile, folder: Path) -> None:
    folder.mkdir()
    links: dict[Path, str] = {}
    for entry in archive.infolist():
        name = _name(entry)
        path, mode = folder / name, entry.external_attr >> 16
        if name.endswith("/") or stat.S_ISDIR(mode):
            path.mkdir(parents=True, exist_ok=True)
            continue
        if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise Refusal(422, f"the zip's entry {name!r} is encrypted, or not compressed with deflate")
        path.parent.mkdir(parents=True, exist_ok=True)
        with archive.open(entry) as content:
            if stat.S_ISLNK(mode):
                links[path] = os.fsdecode(content.read(_MAX_LINK))
                continue
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
        if mode & 0o111:
            path.chmod(0o755)

    # Links come last, when every folder exists, so that nothing is written through one.
    for path, target in links.items():
        path.symlink_to(target)
    for path, target in links.items():
        if target.startswith("/") or not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
            raise Refusal(422, f"the zip's link {str(path.relative_to(folder))!r} escapes its folder")


def _name(entry: zipfile.ZipInfo) -> str:
    """The name's own bytes, as Go reads them: many tools write UTF-8 without saying so."""
    name = entry.filename if entry.flag_bits & _UTF8 else os.fsdecode(entry.orig_filename.encode("cp437"))
    if entry.create_system == _DOS:
        name = name.replace("\\", "/")
    if name.startswith("/") or ".." in name.split("/"):
        raise Refusal(422, f"the zip's entry {name!r} escapes its folder")
    return name
