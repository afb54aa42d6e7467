"""Reads a layer from start to end, however it is compressed, in memory that its content cannot raise."""

import contextlib
import gzip
import io
import sys
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from fetcher.scope import Scope

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK = 256 * 1024
MAX_HEADERS = 128 * 1024  # of one entry; `tarfile` would read a name of any length into memory
MAX_WINDOW_LOG = 25  # 32 MiB. Of zstd's levels, only 21 and 22 take more


class Damaged(Exception):
    """The layer is no valid tar."""


class _Forward:
    """The unpacked stream, for a `tarfile` that only moves on."""

    def __init__(self, scope: Scope, stream: io.BufferedIOBase) -> None:
        self._scope = scope
        self._stream = stream
        self._position = 0
        self.allowance = MAX_HEADERS  # of bytes to read; to skip is free
        self.last = b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise Damaged("its entries overlap")
        while self._position < position and self._take(min(CHUNK, position - self._position)):
            pass

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            raise Damaged("an entry's headers are too large")
        self.allowance -= size
        self.last = self._take(size)
        return self.last

    def _take(self, size: int) -> bytes:
        self._scope.check()
        data = self._stream.read(size)
        self._position += len(data)
        return data


def entries(scope: Scope, layer: Path) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
    """Each with its content, which must be read before the next entry or not at all."""
    with _unpacked(layer) as stream, _faults_named():
        if not stream.peek(1):
            return
        source = _Forward(scope, stream)
        with tarfile.TarFile(fileobj=cast(IO[bytes], source), encoding="utf-8") as tar:
            while entry := tar.next():
                if entry.size < 0:
                    raise Damaged("an entry's size is negative")
                source.allowance = entry.size
                yield entry, _content(tar, entry)
                source.allowance = MAX_HEADERS
                tar.members.clear()  # type: ignore[attr-defined]  # both would grow with the entries
                cast(dict[str, str], tar.pax_headers).clear()
        if any(source.last):  # `tarfile` takes a bad header for the end
            raise Damaged("an entry's header is damaged")


def _content(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> Iterator[bytes]:
    with _faults_named(), cast(IO[bytes], tar.extractfile(entry)) as file:
        while chunk := file.read(min(CHUNK, entry.size)):
            yield chunk


def _unpacked(layer: Path) -> gzip.GzipFile | zstd.ZstdFile | io.BufferedReader:
    """By its first bytes, since media types are often wrong."""
    with layer.open("rb") as file:
        magic = file.read(4)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(layer)
    if magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":  # a frame, or one to be skipped
        return zstd.ZstdFile(layer, options={zstd.DecompressionParameter.window_log_max: MAX_WINDOW_LOG})
    return layer.open("rb")


@contextlib.contextmanager
def _faults_named() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, zstd.ZstdError, EOFError) as error:
        raise Damaged(str(error)) from None
    except (ValueError, IndexError, RecursionError):  # as `tarfile` meets some extended headers
        raise Damaged("an entry's header is damaged") from None
