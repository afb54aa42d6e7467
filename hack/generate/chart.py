"""Renders the chart's values.yaml and values.schema.json."""

import json
import re
import textwrap
from collections.abc import Iterator

import yaml

from hack.generate import schemas
from hack.generate.tree import Group, Value, explain
from shared.wire import Json

WIDTH = 110
ORIGIN = "Generated from hack/generate/values.py by `python -m hack.generate`."


def values_yaml(root: Group) -> str:
    paths = {setting.flag: path for path, value in root.walk() for setting in value.sets}

    def lines(key: str, node: Value | Group, indent: str) -> Iterator[str]:
        help = node.help if isinstance(node, Group) else explain(node.help, node.schema)
        # Where a flag's help names another flag, a reader of this file needs that flag's value.
        yield from _comment(re.sub(r"--[a-z-]+", lambda name: paths.get(name[0], name[0]), help), indent)
        if isinstance(node, Group):
            yield f"{indent}{key}:"
            for name, member in node.members.items():
                yield from lines(name, member, indent + "  ")
        else:
            yield textwrap.indent(_entry(key, node.default), indent)

    head = _comment(ORIGIN, "") + _comment(root.help, "")
    sections = [lines(key, node, "") for key, node in root.members.items()]
    return "\n\n".join(map("\n".join, [head, *sections])) + "\n"


def _comment(text: str, indent: str) -> list[str]:
    start = indent + "# "
    return textwrap.wrap(text, WIDTH, initial_indent=start, subsequent_indent=start, break_on_hyphens=False)


def _entry(key: str, default: object) -> str:
    inline = None if isinstance(default, dict | list) else False  # None: only the innermost collections
    return yaml.safe_dump({key: default}, default_flow_style=inline, sort_keys=False).strip()


def values_schema(root: Group) -> str:
    def schema(node: Value | Group) -> Json:
        if isinstance(node, Value):
            return node.schema
        return schemas.closed(**{key: schema(member) for key, member in node.members.items()})

    whole: Json = {"$schema": "http://json-schema.org/draft-07/schema#", "$comment": ORIGIN, **schema(root)}
    whole["properties"]["global"] = schemas.OBJECT  # Helm adds it to a subchart's values
    return json.dumps(whole | {"definitions": schemas.DEFINITIONS}, indent=2) + "\n"
