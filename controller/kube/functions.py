"""One cache of all that can be called: the stored Functions, and each published version as a Function."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from controller.kube.informer import Informer
from controller.kube.listeners import Listeners
from controller.records import Alias, Function, FunctionVersion, Key
from controller.records.versions import inherited, split, version_key


class Functions:
    """It is used as an Informer is."""

    def __init__(
        self, stored: Informer[Function], versions: Informer[FunctionVersion], aliases: Informer[Alias]
    ) -> None:
        self.items: dict[Key, Function] = {}
        self.stored = stored
        self.aliases = aliases
        self.covers = stored.covers
        self._versions = versions
        self._versions_of: dict[Key, dict[str, FunctionVersion]] = {}  # by Function, and then by name
        self._aliased: Counter[tuple[Key, str]] = Counter()  # how many aliases name a Function's version
        self._listeners: Listeners[[Function | None, Function | None]] = Listeners()
        self.listening = self._listeners.listening

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Enter it before the three informers run."""
        with (
            self.stored.listening(self._on_function),
            self._versions.listening(self._on_version),
            self.aliases.listening(self._on_alias),
        ):
            yield

    async def read(self, key: Key) -> None:
        function, version = split(key)
        await self.stored.read(function)
        if version:
            await self._versions.read(Key(key.namespace, version))

    async def look_for(self, key: Key, uid: str = "") -> None:
        function, version = split(key)
        if not version or function not in self.items:
            await self.stored.look_for(function, "" if version else uid)
        if version:
            await self._versions.look_for(Key(key.namespace, version), uid)

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        changed = new or old
        assert changed
        self._set(changed.key, new)
        if not (old and new) or inherited(old) != inherited(new):
            for name in self._versions_of.get(changed.key, ()):
                self._update(changed.key, name)

    def _on_version(self, old: FunctionVersion | None, new: FunctionVersion | None) -> None:
        if old and (new is None or new.function != old.function):
            del self._versions_of[old.function][old.name]
            if not self._versions_of[old.function]:
                del self._versions_of[old.function]
            self._set(old.snapshot.key, None)
        if new:
            self._versions_of.setdefault(new.function, {})[new.name] = new
            self._update(new.function, new.name)

    def _on_alias(self, old: Alias | None, new: Alias | None) -> None:
        before, after = ([(it.function, name) for name in it.versions] if it else [] for it in (old, new))
        self._aliased.update(after)
        self._aliased.subtract(before)
        for version in dict.fromkeys(before + after):
            if not self._aliased[version]:
                del self._aliased[version]
            self._update(*version)

    def _update(self, function: Key, name: str) -> None:
        if version := self._versions_of.get(function, {}).get(name):
            live, aliased = self.stored.items.get(function), (function, name) in self._aliased
            self._set(version_key(function, name), live and version.served_as(live, aliased=aliased))

    def _set(self, key: Key, new: Function | None) -> None:
        if (old := self.items.get(key)) == new:
            return
        if new:
            self.items[key] = new
        else:
            del self.items[key]
        self._listeners.tell(old, new)
