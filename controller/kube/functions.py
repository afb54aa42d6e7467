"""One cache of all that can be called: the stored Functions, and each published version as a Function."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

from controller.kube.informer import Informer
from controller.kube.listeners import Listeners
from controller.records import Alias, Function, FunctionVersion, Key
from controller.records.versions import split, version_key

T = TypeVar("T")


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
        # Each by its Function's key, and then by its own name
        self._versions_of: dict[Key, dict[str, FunctionVersion]] = {}
        self._aliases_of: dict[Key, dict[str, Alias]] = {}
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
        self._update_versions(changed.key)

    def _on_version(self, old: FunctionVersion | None, new: FunctionVersion | None) -> None:
        if old:
            _remove(self._versions_of, old.function, old.name)
            if new is None or new.function != old.function:
                self._set(old.snapshot.key, None)
        if new:
            self._versions_of.setdefault(new.function, {})[new.name] = new
            self._update_versions(new.function)

    def _on_alias(self, old: Alias | None, new: Alias | None) -> None:
        if old:
            _remove(self._aliases_of, old.function, old.key.name)
        if new:
            self._aliases_of.setdefault(new.function, {})[new.key.name] = new
        for function in {alias.function for alias in (old, new) if alias}:
            self._update_versions(function)

    def _update_versions(self, function: Key) -> None:
        live = self.stored.items.get(function)
        for name, version in self._versions_of.get(function, {}).items():
            aliased = any(name in alias.versions for alias in self._aliases_of.get(function, {}).values())
            self._set(version_key(function, name), live and version.served_as(live, aliased=aliased))

    def _set(self, key: Key, new: Function | None) -> None:
        if (old := self.items.get(key)) == new:
            return
        if new:
            self.items[key] = new
        else:
            del self.items[key]
        self._listeners.tell(old, new)


def _remove(index: dict[Key, dict[str, T]], function: Key, name: str) -> None:
    del index[function][name]
    if not index[function]:
        del index[function]
