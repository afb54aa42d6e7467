"""A Secret or ConfigMap of a Function, and where its files go."""

import posixpath
from typing import NamedTuple, Self

from controller.records.fission import reference
from controller.records.meta import Key
from shared.wire import Fields, Malformed


class Mount(NamedTuple):
    key: Key
    path: str = ""  # under /secrets or /configs, in place of namespace/name

    @classmethod
    def parse(cls, fields: Fields, namespace: str) -> Self:
        path = (written := fields.get("mountPath", "")) and posixpath.normpath(written)
        if path and (path.partition("/")[0] in ("", ".", "..") or "\\" in path):
            raise Malformed(f"{fields.path}.mountPath {written[:80]!r} is not a relative path to a subfolder")
        return cls(reference(fields, namespace), path)
