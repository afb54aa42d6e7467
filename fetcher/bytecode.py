"""Lets Python use the bytecode that pip has made for a package's dependencies.

Python trusts a `.pyc` whose header has its source's size and time. Unpacking loses that time, and Fission's
builder has lost it before. So we give it back, but only on evidence that the bytecode is of that very source:

- The source has the hash in pip's `RECORD`, which lists the bytecode too. So it was not edited.
- The bytecode names the scratch folder of `pip install --target`. So pip compiled it, and not a later run,
  which may have seen an edit that was then undone.
- Its time is shortly before the `RECORD`'s in the archive, and all of that distribution's agree on the folder
  and on their sources' sizes. No other version has a `RECORD` there, and a version number that the source
  assigns is in the bytecode. So it is not left from the install of another version.
"""

import base64
import contextlib
import csv
import hashlib
import os
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from io import FileIO
from typing import NamedTuple

from fetcher import folders, tree
from fetcher.bundle import Bundle
from fetcher.scope import Scope
from fetcher.tree import Parts
from shared.protocol import Bytecode

CACHE = "__pycache__"
MAX_FILE = 4 * 1024 * 1024  # of a RECORD, a source or its bytecode, which are read whole
COPIED_WITHIN = 3600  # seconds from the start of an install until a builder has copied it
ROUNDING = 2  # a zip counts in even seconds
MOST_VERSIONS = 8  # numbers in one source, each of which costs a search

_HEADER = struct.Struct("<4xIII")  # flags, and the source's time and size
_BY_HASH = 1  # such bytecode does not depend on times
_VERSION = re.compile(rb"""version_* = ["'](\d[\w.+-]*)""")  # a release may change nothing else
_SCRATCH = re.compile(rb"/(pip-target-\w+)/lib\w*/python[\d.]*/")


class _Compiled(NamedTuple):
    source: Parts
    time: int
    scratch: bytes
    matches: bool  # its source's size and version numbers


def validate(scope: Scope, bundle: Bundle) -> Generator[None, None, None]:
    """It yields often, so that another thread can take over the work."""
    with folders.opened(bundle.folder) as root:
        hashed: set[int] = set()  # so that a file is read once, however many records list it
        versions = Counter(map(_project, bundle.records))
        for record, written in bundle.records.items():
            with contextlib.suppress(OSError, ValueError, csv.Error):  # then Python compiles, as it would
                distribution = _Distribution(root, record, written, hashed)
                for _ in distribution.examine():
                    scope.check()
                    yield
                if versions[_project(record)] == 1:
                    distribution.restore_times()
                found = bundle.bytecode
                bundle.bytecode = Bytecode(
                    found.modules + distribution.modules,
                    found.usable + distribution.usable,
                    found.python or distribution.python,
                )


def _project(record: Parts) -> Parts:
    return *record[:-2], record[-2].partition("-")[0].lower()


def _is_by_hash(name: str, cache: int) -> bool:
    with folders.read(name, cache) as file:
        return bool(_HEADER.unpack(file.read(_HEADER.size))[0] & _BY_HASH)


class _Distribution:
    def __init__(self, root: int, record: Parts, written: int, hashed: set[int]) -> None:
        self.modules = self.usable = 0
        self.python = ""
        self._root, self._site, self._written, self._hashed = root, record[:-2], written, hashed
        self._compiled: list[_Compiled] = []
        with folders.opened(root, record[:-1]) as folder, folders.read(record[-1], folder) as file:
            rows = csv.reader(file.read(MAX_FILE).decode().splitlines())
        self._hashes = {row[0]: row[1] for row in rows if len(row) > 1 and row[0].endswith((".py", ".pyc"))}

    def examine(self) -> Iterator[None]:
        sources: dict[Parts, list[str]] = defaultdict(list)
        for path in self._hashes:
            *path_to, name = parts = path.split("/")
            if name.endswith(".py") and not {"", ".", ".."} & {*parts} and len(parts) < tree.MAX_DEPTH:
                sources[tuple(path_to)].append(name)
        for above, names in sources.items():
            with contextlib.suppress(OSError), folders.opened(self._root, self._site + above) as folder:
                self.modules += len(names)
                with folders.opened(folder, [CACHE]) as cache:
                    yield from self._examine_folder(above, names, folder, cache)
            yield

    def _examine_folder(self, above: Parts, names: list[str], folder: int, cache: int) -> Iterator[None]:
        cached = defaultdict(list)
        for name in os.listdir(cache):
            cached[f"{name.partition('.')[0]}.py"].append(name)
        for name in names:
            with contextlib.suppress(OSError, struct.error):
                if len(cached[name]) == 1:
                    with folders.read(cached[name][0], cache) as file:
                        self._examine_module(above, name, folder, cached[name][0], file)
                else:  # the source's time would vouch for all of them
                    self.usable += any(_is_by_hash(each, cache) for each in cached[name])
            yield

    def _examine_module(self, above: Parts, name: str, folder: int, cached: str, file: FileIO) -> None:
        flags, time, size = _HEADER.unpack(file.read(_HEADER.size))
        self.python = self.python or cached.removesuffix(".pyc").partition(".")[2]
        self.usable += flags & _BY_HASH
        listed, source = "/".join((*above, CACHE, cached)) in self._hashes, (*self._site, *above, name)
        is_recent = -ROUNDING <= self._written - time <= COPIED_WITHIN
        if flags or not (listed and is_recent) or hash(source) in self._hashed:
            return
        self._hashed.add(hash(source))
        path, code = "/".join((*above, name)), file.read(MAX_FILE)
        if (made := _SCRATCH.search(code)) and code.startswith(os.fsencode(path), made.end()):
            with folders.read(name, folder) as text:
                status, content = os.fstat(text.fileno()), text.read(MAX_FILE)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            whole = len(content) == status.st_size and status.st_nlink == 1
            versions = set(_VERSION.findall(content))
            if self._hashes[path] == f"sha256={digest}" and whole and len(versions) <= MOST_VERSIONS:
                matches = size == status.st_size and all(version in code for version in versions)
                self._compiled.append(_Compiled(source, time, made[1], matches))

    def restore_times(self) -> None:
        of_one_install = len({item.scratch for item in self._compiled}) == 1
        if of_one_install and all(item.matches for item in self._compiled):
            for (*above, name), time, *_ in self._compiled:
                with folders.opened(self._root, above) as folder:
                    os.utime(name, (time, time), dir_fd=folder, follow_symlinks=False)
                self.usable += 1
