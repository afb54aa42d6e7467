"""The types in which `values.py` describes the chart's values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hack.generate import schemas
from shared import settings
from shared.settings import Setting
from shared.wire import Json

_NOT_TEXT = ("boolean", "integer", "array")
_UNBOUNDED = schemas.of(settings.integer())["maximum"]


@dataclass(frozen=True)
class Value:
    default: object
    schema: Json
    help: str = ""
    sets: tuple[Setting, ...] = ()  # the flags that the templates derive from it


class Group:
    def __init__(self, help: str = "", /, **members: "Value | Group") -> None:
        self.help, self.members = help, members

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Value]]:
        """Each value, with its dotted path."""
        for key, member in self.members.items():
            if isinstance(member, Group):
                yield from member.walk(f"{prefix}{key}.")
            else:
                yield prefix + key, member


def flag(setting: Setting, note: str = "", *, default: object = None, **keywords: Any) -> Value:
    """A value that is passed to a flag as it is, and so has the flag's default, limits and help.

    `note` adds what is true only in the chart. `keywords` replace those of the flag's JSON Schema.
    """
    schema = schemas.of(setting.parse)
    if default is None:
        parsed = setting.parse(setting.default) if schema.get("type") in _NOT_TEXT else setting.default
        default = list(parsed) if isinstance(parsed, tuple) else parsed
    return Value(default, schema | keywords, f"{setting.help} {note}".strip(), (setting,))


def explain(help: str, schema: Json) -> str:
    """The help, followed by the choices or the range if it does not give them itself."""
    choices = [f"`{choice}`" for choice in schema.get("items", schema).get("enum", ()) if choice]
    if not all(choice in help for choice in choices):
        return f"{help} {'Any' if 'items' in schema else 'One'} of {', '.join(choices)}.".strip()
    if schema.get("maximum", _UNBOUNDED) < _UNBOUNDED:
        return f"{help} Range: {schema['minimum']} to {schema['maximum']}.".strip()
    return help
