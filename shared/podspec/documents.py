"""Reads YAML or JSON as people save it, and refuses what would be read differently than it was meant."""

import codecs
import json
import sys
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from shared.errors import UserError
from shared.podspec import scalars

MAX_BYTES = 4 * 1024 * 1024
MAX_VALUES = 500_000  # with aliases expanded

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PLAIN, _TEXT = "!plain", "tag:yaml.org,2002:str"


class _Loader(yaml.SafeLoader):
    """Reads scalars and keys as kubectl does."""

    def resolve(self, kind: type[yaml.Node], value: str, implicit: tuple[bool, bool]) -> str:
        if kind is yaml.ScalarNode and implicit[0] and value != "<<":
            return _PLAIN
        return str(super().resolve(kind, value, implicit))  # type: ignore[no-untyped-call]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = [key for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        for key in keys:
            if key.tag == _PLAIN and isinstance(meant := scalars.meaning(key.value), int | float):
                key.tag, key.value = _TEXT, scalars.as_text(meant)
        _unique([(key.value, None) for key in keys])
        mapping = super().construct_mapping(node, deep)
        if not all(isinstance(key, str) for key in mapping):
            raise ValueError(f"line {node.start_mark.line + 1}: a key of this map is null or is not text")
        return mapping


_Loader.add_constructor(_PLAIN, lambda _, node: scalars.meaning(node.value))


class _Dumper(yaml.SafeDumper):
    """Quotes whatever kubectl or PyYAML would not take for text, and writes no aliases."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar(_TEXT, text, None if scalars.meaning(text) == text else "'")

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def dump(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1 << 30)


def load(path: str) -> list[object]:
    """The documents of a file, or of standard input for "-", less the empty ones."""
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            return parse(file.read(MAX_BYTES + 1), name(path))
    except OSError as error:
        raise UserError(f"{name(path)}: {error.strerror or error}") from None


def parse(data: bytes, source: str) -> list[object]:
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_BYTES} bytes")
        documents = [document for document in _parse(_decode(data)) if document is not None]
        _bound(documents)
        return documents
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = f"{line}not valid YAML or JSON: {error.problem}"
    except RecursionError:
        cause = "is nested too deeply"
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
    raise UserError(f"{source}: {cause}")


def name(path: str) -> str:
    return "standard input" if path == "-" else path


def _decode(data: bytes) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and 0 in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding).rstrip("\x1a")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: is not UTF-8 or UTF-16; save the file as UTF-8") from None


def _parse(text: str) -> list[object]:
    try:  # first, because YAML refuses the tabs that JSON may be indented with
        return [json.loads(text, object_pairs_hook=_unique)]
    except json.JSONDecodeError:
        return list(yaml.load_all(text, _Loader))


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    result: dict[str, object] = {}
    for key, value in pairs:
        if key in result and key != "<<":
            raise ValueError(f"the key {key} is given twice")
        result[key] = value
    return result


def _bound(documents: list[object]) -> None:
    pending, seen = list(documents), 0
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)
            seen += len(value)
        elif isinstance(value, str):
            value.encode()  # an escape can spell half of a surrogate pair
        if seen > MAX_VALUES:
            raise ValueError(f"holds more than the limit of {MAX_VALUES} values")
