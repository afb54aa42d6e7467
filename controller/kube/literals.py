"""Keeps Packages' literals, the code that is stored in the Package itself, within a bound.

The Package cache holds records without them. The literals of Packages in use are kept while they fit, and
the latest of the others too, since a Package is usually made just before its Function. A load whose
literal is in neither place reads the Package first.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable

from cachetools import Cache, FIFOCache

from controller.kube.client import ApiError, Conflict
from controller.kube.informer import Informer
from controller.records import Key, Package
from shared.wire import Json

MAX_IN_USE_BYTES = 64 << 20  # of base64
MAX_RECENT_BYTES = 8 << 20  # several times the largest object that etcd stores
REFILL_EVERY = 1.0

_Id = tuple[Key, str]  # a Package, and the digest of its contents


class Literals:
    def __init__(self, watch: Callable[[Callable[[Json], Package]], Informer[Package]]) -> None:
        """`watch` makes the Package cache, given its parser."""
        self.packages = watch(self._parse)
        self._users: Counter[Key] = Counter()
        self._in_use = Cache[_Id, str](MAX_IN_USE_BYTES, getsizeof=len)
        self._recent = FIFOCache[_Id, str](MAX_RECENT_BYTES, getsizeof=len)
        self._lacking: set[Key] = set()  # in use, but not kept as such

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
        if not self.find(package):
            await self.packages.read(package.key)
        if not (literal := self.find(package)):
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
            if not self.find(package) and self.packages.healthy_in(key.namespace):
                with contextlib.suppress(ApiError):
                    await self.packages.read(key)
            current = self.packages.items.get(key)
            self._shelve(current, current)

    def _parse(self, raw: Json) -> Package:
        package = Package.parse(raw)
        if not package.literal:
            return package
        if _id(package) not in self._in_use:
            self._recent[_id(package)] = package.literal
        return package.with_literal("")

    def _shelve(self, old: Package | None, new: Package | None) -> None:
        """An old literal stays among the recent ones, for the loads that have been decided on."""
        left = self._in_use.pop(_id(old), "") if old else ""
        if old:
            self._lacking.discard(old.key)
        if new and new.lacks_literal and new.key in self._users:
            if old and left and _id(old) == _id(new):
                self._in_use[_id(new)], left = left, ""
            elif self._fits(new) and _id(new) in self._recent:
                self._in_use[_id(new)] = self._recent.pop(_id(new))
            else:
                self._lacking.add(new.key)
        if old and left:
            self._recent[_id(old)] = left

    def find(self, package: Package) -> str:
        return self._in_use.get(_id(package)) or self._recent.get(_id(package), "")

    def _fits(self, package: Package) -> bool:
        return self._in_use.currsize + package.literal_size <= MAX_IN_USE_BYTES


def _id(package: Package) -> _Id:
    return package.key, package.digest
