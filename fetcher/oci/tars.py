"""Reads a layer from start to end, however it is compressed, in memory that its content cannot raise.

`tarfile` reads only the plain headers. Its extended headers and sparse maps can take time and memory by
the square of their size.
"""

import contextlib
import gzip
import io
import re
import sys
import tarfile
import zlib
from collections.abc import Iterator
from tarfile import BLOCKSIZE
from typing import BinaryIO

from fetcher.scope import Scope
from fetcher.tree import Damaged, Quota

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK = 256 * 1024
MAX_HEADERS = 128 * 1024  # of one extended header
MAX_WINDOW_LOG = 25  # 32 MiB. Of zstd's levels, only 21 and 22 take more

_LONG_NAMES = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_EXTENDED = (*_LONG_NAMES, tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE, tarfile.XGLTYPE)
_RECORD = re.compile(rb"([0-9]{1,20}) ([^=]+)=")

Stream = BinaryIO | io.BufferedIOBase


def entries(scope: Scope, layer: BinaryIO, read: Quota) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
    """Each with its content, which must be read before the next entry or not at all."""
    with _unpacked(layer) as stream, _faults_named():
        entry = tarfile.TarInfo()
        extended: dict[str, str] = {}  # for the next entry
        while any(block := stream.read(BLOCKSIZE)):
            entry = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            if entry.type in _EXTENDED:
                if not 0 <= entry.size <= MAX_HEADERS:
                    raise Damaged("an entry's headers are too large")
                read.add(entry.size, entries=1 + entry.size // BLOCKSIZE)
                extended |= _extension(entry.type, b"".join(_content(scope, stream, entry.size)))
                continue
            entry.name = extended.pop("path", entry.name)
            entry.linkname = extended.pop("linkpath", entry.linkname)
            if (size := int(extended.pop("size", entry.size))) < 0:
                raise Damaged("an entry's size is negative")
            if entry.type == tarfile.GNUTYPE_SPARSE or "sparse" in extended:
                raise Damaged(f"{entry.name[:200]!r} is stored as a sparse file; pack it without that option")
            entry.size = size if entry.isreg() or entry.type not in tarfile.SUPPORTED_TYPES else 0
            read.add(entry.size)
            yield entry, (content := _content(scope, stream, entry.size))
            for _ in content:
                pass
        if entry.type in _EXTENDED:
            raise Damaged("it ends between an entry's headers")


def _extension(kind: bytes, data: bytes) -> Iterator[tuple[str, str]]:
    """The few fields that we use. As in Go, a global header has none."""
    if kind in _LONG_NAMES:
        yield _LONG_NAMES[kind], data.partition(b"\0")[0].decode(errors="surrogateescape")
    at = 0
    while kind in (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE) and at < len(data) and data[at]:
        record = _RECORD.match(data, at)
        if not record or not record.end() < (at := at + int(record[1])) <= len(data):
            raise Damaged("an entry's extended header is damaged")
        if record[2] in (b"path", b"linkpath", b"size"):
            yield record[2].decode(), data[record.end() : at - 1].decode(errors="surrogateescape")
        elif record[2].startswith(b"GNU.sparse."):
            yield "sparse", ""


def _content(scope: Scope, stream: Stream, size: int) -> Iterator[bytes]:
    scope.check()
    left = size + -size % BLOCKSIZE
    with _faults_named():
        while left:
            if len(chunk := stream.read(wanted := min(CHUNK, left))) < wanted:
                raise Damaged("it is cut short")
            yield chunk[:size]
            scope.check()
            left, size = left - wanted, size - wanted


def _unpacked(layer: BinaryIO) -> contextlib.AbstractContextManager[Stream]:
    """By its first bytes, since media types are often wrong."""
    layer.seek(0)
    magic = layer.read(4)
    layer.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(mode="rb", fileobj=layer)
    if magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":  # a frame, or one to be skipped
        return zstd.ZstdFile(layer, options={zstd.DecompressionParameter.window_log_max: MAX_WINDOW_LOG})
    return contextlib.nullcontext(layer)


@contextlib.contextmanager
def _faults_named() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, zstd.ZstdError, EOFError, ValueError) as error:
        raise Damaged(str(error)) from None
