"""Keeps Packages' literals, the code that is stored in the Package itself, within a bound.

The Package cache holds records without them. The literals of Packages in use are kept while they fit, and
the latest of the others too, since a Package is usually made just before its Function. A load whose
literal is in neither place reads the Package first.
"""

import asyncio
import contextlib
from collections import Counter, OrderedDict
from collections.abc import Callable

from controller.kube.client import ApiError, Conflict
from controller.kube.informer import Informer
from controller.records import Key, Package
from shared.wire import Json

MAX_IN_USE_BYTES = 64 << 20  # of base64
MAX_RECENT_BYTES = 8 << 20  # several times the largest object that etcd stores
REFILL_EVERY = 1.0


class _Shelf:
    """Literals by Package and digest, the oldest first."""

    def __init__(self) -> None:
        self.literals: OrderedDict[tuple[Key, str], str] = OrderedDict()
        self.size = 0

    def get(self, package: Package) -> str:
        return self.literals.get((package.key, package.digest), "")

    def add(self, package: Package, literal: str) -> None:
        self.take(package)
        self.literals[package.key, package.digest] = literal
        self.size += len(literal)

    def take(self, package: Package) -> str:
        literal = self.literals.pop((package.key, package.digest), "")
        self.size -= len(literal)
        return literal

    def trim(self, size: int) -> None:
        while self.size > size:
            self.size -= len(self.literals.popitem(last=False)[1])


class Literals:
    def __init__(self, watch: Callable[[Callable[[Json], Package]], Informer[Package]]) -> None:
        """`watch` makes the Package cache, given its parser."""
        self.packages = watch(self._parse)
        self._users: Counter[Key] = Counter()
        self._in_use = _Shelf()
        self._recent = _Shelf()
        self._lacking: set[Key] = set()  # in use, but not on that shelf

    def count_user(self, key: Key, change: int) -> None:
        self._users[key] += change
        if not self._users[key]:
            del self._users[key]
        package = self.packages.items.get(key)
        self._shelve(package, package)

    async def complete(self, package: Package) -> Package:
        """With the literal that its digest was made from, and never a later one."""
        if not package.lacks_literal:
            return package
        if not self._find(package):
            await self.packages.read(package.key)
        if not (literal := self._find(package)):
            raise Conflict(409, "it has just changed")
        return package.with_literal(literal)

    async def run(self) -> None:
        """Follows the Packages, and reads the literals that have come into use or have room now."""
        with self.packages.listening(self._shelve):
            while True:
                await asyncio.sleep(REFILL_EVERY)
                for key in list(self._lacking):
                    await self._refill(key)

    async def _refill(self, key: Key) -> None:
        if key in self._lacking and self._fits(package := self.packages.items[key]):
            if not self._find(package) and self.packages.healthy_in(key.namespace):
                with contextlib.suppress(ApiError):
                    await self.packages.read(key)
            current = self.packages.items.get(key)
            self._shelve(current, current)

    def _parse(self, raw: Json) -> Package:
        package = Package.parse(raw)
        if not package.literal:
            return package
        if not self._in_use.get(package):
            self._recent.add(package, package.literal)
            self._recent.trim(MAX_RECENT_BYTES)
        return package.with_literal("")

    def _shelve(self, old: Package | None, new: Package | None) -> None:
        """An old literal stays among the recent ones, for the loads that have been decided on."""
        if old:
            self._lacking.discard(old.key)
            if literal := self._in_use.take(old):
                self._recent.add(old, literal)
        if new and new.lacks_literal and new.key in self._users:
            if self._fits(new) and (literal := self._recent.take(new)):
                self._in_use.add(new, literal)
            else:
                self._lacking.add(new.key)
        self._recent.trim(MAX_RECENT_BYTES)

    def _find(self, package: Package) -> str:
        return self._in_use.get(package) or self._recent.get(package)

    def _fits(self, package: Package) -> bool:
        return self._in_use.size + package.literal_size <= MAX_IN_USE_BYTES
