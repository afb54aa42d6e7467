"""Writes shared/podspec/schema.json from the client library's models: `python -m hack.podspec_schema`."""

import json
import re

from kubernetes_asyncio.client import models

from shared.podspec import schema

# The models call these strings, or any object.
QUANTITIES = {"limits", "requests", "overhead", "sizeLimit", "divisor"}
SCALARS = {"str": "string", "int": "integer", "bool": "boolean", "datetime": "string", "object": "any"}


def generate() -> str:
    types: dict[str, dict[str, str]] = {}

    def kind(declared: str, field: str) -> str:
        if match := re.fullmatch(r"list\[(.+)\]", declared):
            return "[]" + kind(match[1], field)
        if match := re.fullmatch(r"dict[\[(]str, (.+)[\])]", declared):
            return "{}" + kind(match[1], field)
        if declared == "str" and field in QUANTITIES:
            return "quantity"
        if declared == "object" and field == "port":
            return "port"
        if declared in SCALARS:
            return SCALARS[declared]
        name, model = declared.removeprefix("V1"), getattr(models, declared)
        if name not in types:
            types[name] = {}
            for attribute, key in model.attribute_map.items():
                types[name][key] = kind(model.openapi_types[attribute], key)
        return name

    kind("V1PodSpec", "")
    lines = (f"{json.dumps(name)}: {json.dumps(types[name], sort_keys=True)}" for name in sorted(types))
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    schema.FILE.write_text(generate())
