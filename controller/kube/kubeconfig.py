"""Merges kubeconfig files and picks a context, by kubectl's rules. No error quotes a credential."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

import yaml

from shared.wire import Json

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
# Keys that are refused beside `user:`. Ignoring such a slip of indentation would change who we act as.
_IDENTITY = ("as", "token")
_EMPTY: tuple[object, ...] = (None, "", [], {})


@dataclass(frozen=True)
class Context:
    """Its entries have no empty values, and their paths are absolute."""

    name: str
    cluster: Json
    user: Json
    namespace: str

    @classmethod
    def read(cls, paths: str, name: str) -> Self:
        """Raises ValueError. The first file that has a name, or a current-context, wins."""
        found = [Path(path).expanduser().absolute() for path in paths.split(os.pathsep) if path]
        files = {path: _document(path) for path in found if path.exists()}
        if not files:
            raise ValueError("there is no such file")
        chosen = (name, *(file.get("current-context") for file in files.values()))
        if not (name := next(filter(None, chosen), "")):
            raise ValueError("it has no current-context")
        if (context := _entry(files, "context", name)) is None:
            raise ValueError(f"it has no context {name!r}")
        if (cluster := _entry(files, "cluster", context.get("cluster", ""))) is None:
            raise ValueError(f"it has no cluster {context.get('cluster', '')!r}")
        if not str(cluster.get("server")).startswith(("https://", "http://")):
            raise ValueError(f"its cluster {context['cluster']!r} needs a server that begins with https://")
        user = _entry(files, "user", context.get("user", "")) or {}
        return cls(name, cluster, user, str(context.get("namespace", "")))

    def impersonation(self) -> list[tuple[str, str]]:
        """The headers for `as`, `as-uid`, `as-groups` and `as-user-extra`."""
        user = self.user
        if "as" not in user:
            if orphans := [key for key in ("as-uid", "as-groups", "as-user-extra") if key in user]:
                raise ValueError(f"its user has {orphans[0]} without `as`")
            return []
        fields = [
            ("as", "User", [user["as"]]),
            ("as-uid", "Uid", [user["as-uid"]] if "as-uid" in user else []),
            ("as-groups", "Group", user.get("as-groups", [])),
        ]
        for key, values in user.get("as-user-extra", {}).items():
            fields.append(("as-user-extra", f"Extra-{quote(key, safe='')}", values))
        for field, _, values in fields:
            if not isinstance(values, list):
                raise ValueError(f"its user's {field} needs a list")
            if not all(isinstance(value, str) and value.isprintable() for value in values):
                raise ValueError(f"its user's {field} has a value that is not one line of text")
        return [(f"Impersonate-{header}", value) for _, header, values in fields for value in values]


def _document(path: Path) -> Json:
    content = path.read_bytes()
    try:
        with contextlib.suppress(ValueError):  # JSON may be indented with tabs, and YAML may not
            return dict(json.loads(content))
        document = next(yaml.safe_load_all(content), None) or {}
    except yaml.YAMLError as error:  # its message would quote the file
        mark = getattr(error, "problem_mark", None)
        raise ValueError(
            f"{path.name} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}"
        ) from None
    if not isinstance(document, dict):
        raise ValueError(f"{path.name} is not a YAML mapping")
    return document


def _entry(files: dict[Path, Json], kind: str, name: str) -> Json | None:
    for path, file in files.items():
        if not (items := [item for item in file.get(f"{kind}s") or () if item.get("name") == name]):
            continue
        if len(items) > 1:
            raise ValueError(f"{path.name} has more than one {kind} {name!r}")
        if strays := [key for key in _IDENTITY if key in items[0]]:
            raise ValueError(f"its {kind} {name!r} has the key {strays[0]} outside `user:`")
        entry = {key: value for key, value in (items[0].get(kind) or {}).items() if value not in _EMPTY}
        entry |= {key: str(path.parent / entry[key]) for key in _PATHS if key in entry}
        if os.sep in (command := entry.get("exec", {}).get("command", "")):
            entry["exec"] = entry["exec"] | {"command": str(path.parent / command)}
        return entry
    return None
