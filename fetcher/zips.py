"""Reads a zip in constant memory, and in parts that can be shared out. `zipfile` does neither."""

import os
import stat
import struct
import time
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from fetcher.tree import Damaged
from shared.errors import Refusal

CHUNK = 256 * 1024

# The records of the format, less the fields that we do not read
_END = struct.Struct("<4s8xIIH")  # the directory's size and offset, the comment's size
_END64 = struct.Struct("<4s36xQQ4s16x")  # the same two, and then the locator
_ENTRY = struct.Struct("<4sxB2xHH4xIIIHHH4xII")
_TIMES = struct.Struct(
    "<12xHH12xHH"
)  # of an entry: its time and date, and the sizes of its name and extra fields
_HEADER = struct.Struct("<4s22xHH")  # the sizes of the name and the extra fields
_END_MARK, _END64_MARK, _LOCATOR_MARK = b"PK\x05\x06", b"PK\x06\x06", b"PK\x06\x07"
_ENTRY_MARK, _HEADER_MARK = b"PK\x01\x02", b"PK\x03\x04"

_MAX_FIELD = 0xFFFF
_MAX_ENTRY = _ENTRY.size + 3 * _MAX_FIELD
_IN_ZIP64 = 0xFFFFFFFF
_USUAL_EXTRA = 64  # read ahead, so that a small entry takes one read
_STORED, _DEFLATED, _BZIP2 = 0, 8, 12
_OTHER_METHODS = {9: "Deflate64", 14: "LZMA", 93: "zstd", 95: "xz", 98: "PPMd"}
_WIDE_NUMBERS, _UNIX_TIMES = 1, 0x5455  # kinds of extra fields
_ENCRYPTED = 0x41
_WINDOWS = (0, 10, 11, 14)  # FAT, NTFS by either of its numbers, and VFAT
_DOS_FOLDER = 0x10
_PROGRAMS = (b"#!", b"\x7fELF")


class Entry(NamedTuple):
    name: bytes
    mode: int
    size: int
    packed_size: int
    method: int
    crc: int
    offset: int  # of its header
    written_name: bytes
    listed_at: int  # where it is in the directory

    def __str__(self) -> str:
        return repr(self.name[:200].decode(errors="replace"))


def is_zip(descriptor: int) -> bool:
    """By its first bytes, or else by its last. A program that carries a zip is for the runtime to run."""
    if (start := os.pread(descriptor, 4, 0)) in (_HEADER_MARK, _END_MARK):
        return True
    try:
        return not start.startswith(_PROGRAMS) and not Zip(descriptor).trailing
    except Damaged:
        return False


class Zip:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.size = os.fstat(descriptor).st_size
        base = max(0, self.size - _END.size - _MAX_FIELD)
        tail = self._read(base, self.size - base)
        at = max(0, len(tail) - _END.size + len(_END_MARK))
        while (at := tail.rfind(_END_MARK, 0, at)) >= 0:  # the comment may hold the mark too
            _, size, offset, comment = _END.unpack_from(tail, at)
            self._end = base + at
            self.trailing = self.size - (self._end + _END.size + comment)  # bytes after the zip
            if self._end >= _END64.size:
                mark, *wide, locator = _END64.unpack(self._read(self._end - _END64.size, _END64.size))
                if (mark, locator) == (_END64_MARK, _LOCATOR_MARK):
                    self._end, (size, offset) = self._end - _END64.size, wide
            self._start = self._end - size
            self._prefix = self._start - offset  # bytes before the zip that its offsets do not count
            if self._start >= 0 and (self._read(self._start, 4) == _ENTRY_MARK if size else not self._end):
                return
        raise Damaged("it has no directory")

    def entries(self, start: int | None = None, end: int | None = None) -> Iterator[Entry]:
        """Those listed between two places, or all. Not by their count, which some tools overflow."""
        position, end = start or self._start, end or self._end
        while position < end:
            block, at = self._read(position, min(CHUNK, end - position)), 0
            last = len(block) if position + CHUNK >= end else CHUNK - _MAX_ENTRY
            while at < last:
                try:
                    entry, at = self._entry(block, at, position + at)
                except struct.error:
                    raise Damaged("its directory is cut short") from None
                yield entry
            position += at or end

    def content(self, entry: Entry) -> Iterator[bytes]:
        """In pieces, and never more than the entry declares. Its checksum is judged after the last."""
        size = crc = 0
        unpacked = {_DEFLATED: self._inflated, _BZIP2: self._bunzipped}.get(entry.method, self._packed)
        for piece in unpacked(entry):
            if (size := size + len(piece)) > entry.size:
                break
            crc = zlib.crc32(piece, crc)
            yield piece
        if size != entry.size or crc != entry.crc:
            raise Damaged(f"{entry} does not match its size and checksum")

    def time_of(self, entry: Entry) -> int:
        """A zip with no Unix times has local ones. We take those for UTC, as they are in most builds."""
        clock, day, named, extra = _TIMES.unpack(self._read(entry.listed_at, _TIMES.size))
        if len(times := _field(self._read(entry.listed_at + _ENTRY.size + named, extra), _UNIX_TIMES)) >= 5:
            return int.from_bytes(times[1:5], "little")
        date = 1980 + (day >> 9), day >> 5 & 15, day & 31
        return (
            int(time.mktime((*date, clock >> 11, clock >> 5 & 63, 2 * (clock & 31), 0, 0, 0))) - time.timezone
        )

    def _entry(self, block: bytes, at: int, listed_at: int) -> tuple[Entry, int]:
        """The entry there, and where the next one starts."""
        mark, system, flags, method, crc, packed, size, named, extra, comment, attributes, offset = (
            _ENTRY.unpack_from(block, at)
        )
        at += _ENTRY.size + named
        if mark != _ENTRY_MARK or at + extra + comment > len(block):
            raise Damaged("its directory is damaged")
        name = written = block[at - named : at]
        if _IN_ZIP64 in (size, packed, offset):
            size, packed, offset = _widened(block[at : at + extra], size, packed, offset)
        mode = attributes >> 16
        if system in _WINDOWS:
            if name.decode(errors="ignore").encode() != name:  # many write UTF-8 without saying so
                name = name.decode("cp437").encode()
            name = name.replace(b"\\", b"/")
        if name.endswith(b"/") or (system in _WINDOWS and attributes & _DOS_FOLDER and not size):
            mode = stat.S_IFDIR
        entry = Entry(name, mode, size, packed, method, crc, offset + self._prefix, written, listed_at)
        if flags & _ENCRYPTED and not stat.S_ISDIR(mode):
            raise Refusal(422, f"{entry} in the zip is encrypted")
        if method not in (_STORED, _DEFLATED, _BZIP2) and not stat.S_ISDIR(mode):
            how = _OTHER_METHODS.get(method, f"method {method}")
            raise Refusal(422, f"{entry} in the zip is compressed with {how}: use deflate")
        if not 0 <= entry.offset <= self._start - packed:
            raise Damaged(f"{entry} lies outside it")
        return entry, at + extra + comment

    def _packed(self, entry: Entry) -> Iterator[bytes]:
        left, named = entry.packed_size, _HEADER.size + len(entry.written_name)
        block = self._read(entry.offset, named + _USUAL_EXTRA + min(left, CHUNK))
        mark, name_size, extra = _HEADER.unpack_from(block)
        if mark != _HEADER_MARK or block[_HEADER.size : _HEADER.size + name_size] != entry.written_name:
            raise Damaged(f"{entry} has no header")
        position, piece = entry.offset + named + extra, block[named + extra : named + extra + left]
        while left:
            if not (piece := piece or self._read(position, min(left, CHUNK))):
                raise Damaged(f"{entry} is cut short")
            yield piece
            position, left, piece = position + len(piece), left - len(piece), b""

    def _inflated(self, entry: Entry) -> Iterator[bytes]:
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        try:
            for packed in self._packed(entry):
                while not inflater.eof and (piece := inflater.decompress(packed, CHUNK)):
                    yield piece
                    packed = inflater.unconsumed_tail
        except zlib.error:
            raise Damaged(f"{entry} cannot be inflated") from None

    def _bunzipped(self, entry: Entry) -> Iterator[bytes]:
        import bz2  # here, so that an idle pod does not pay for it

        unpacker = bz2.BZ2Decompressor()
        for packed in self._packed(entry):
            try:
                while not unpacker.eof and (piece := unpacker.decompress(packed, CHUNK)):
                    yield piece
                    packed = b""
            except OSError:
                raise Damaged(f"{entry} is no bzip2") from None

    def _read(self, position: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, position)


def _field(extra: bytes, wanted: int) -> bytes:
    at = 0
    while at + 4 <= len(extra):
        kind, size = struct.unpack_from("<HH", extra, at)
        at += 4 + size
        if kind == wanted:
            return extra[at - size : at]
    return b""


def _widened(extra: bytes, *numbers: int) -> list[int]:
    """Those that did not fit in 32 bits follow each other in an extra field."""
    if not (field := _field(extra, _WIDE_NUMBERS)):
        return list(numbers)
    wide = iter(struct.unpack_from(f"<{numbers.count(_IN_ZIP64)}Q", field))
    return [next(wide) if number == _IN_ZIP64 else number for number in numbers]
