"""A preview as JSON for programs, and as YAML for people."""

from typing import Any

import orjson

from shared.errors import printable
from shared.podspec import documents
from shared.wire import Json
from warmpool.commands import output
from warmpool.commands.preview.pods import Preview
from webhook import diff


def as_json(preview: Preview) -> str:
    result = {
        "environment": str(preview.environment.key),
        "pod": preview.pod,
        "changes": _changes(preview),
        "warnings": preview.warnings,
    }
    return output.as_json(result, orjson.OPT_INDENT_2)


def as_yaml(preview: Preview) -> str:
    """The changes are comments, so that the whole is a manifest."""
    lines = [f"Environment {preview.environment.key}. Admission changed:"]
    for change in _changes(preview):
        old, new = orjson.dumps(change["old"]).decode(), orjson.dumps(change["new"]).decode()
        sign, value = {"add": ("+", new), "remove": ("-", old)}.get(change["op"], ("~", f"{old} -> {new}"))
        lines.append(f"  {sign} {change['field']}: {value}")
    lines += [f"Warning: {warning}" for warning in preview.warnings]
    return "".join(f"# {printable(line)}\n" for line in lines) + documents.dump(preview.pod).rstrip("\n")


def _changes(preview: Preview) -> list[Json]:
    return [
        {"op": op, "field": _field(preview.pod, path), "old": old, "new": new}
        for op, path, old, new in diff.changes(preview.base, preview.pod)
    ]


def _field(pod: Json, path: tuple[str | int, ...]) -> str:
    """Such as spec.containers[python].env, with list entries by name where they have one."""
    text = ""
    value: Any = pod
    for part in path:
        inner = value[part] if isinstance(part, int) else value.get(part)
        if isinstance(part, int):
            text += f"[{inner.get('name', part) if isinstance(inner, dict) else part}]"
        else:
            text += f".{part}" if part.isidentifier() else f"[{part}]"
        value = inner
    return text.lstrip(".")
