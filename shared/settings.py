"""Turns a dataclass into flags and variables, checked at start. A flag beats its variable."""

import argparse
import ast
import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from typing import Any, TypeVar

from shared import names
from shared.errors import UserError

T = TypeVar("T")
S = TypeVar("S", bound="ServerSettings")


class BadSetting(UserError):
    exit_status = 2


@dataclass(frozen=True)
class Setting:
    owner: type  # the class that declares it
    name: str
    default: str
    parse: Callable[[str], object]
    aliases: tuple[str, ...]
    secret: bool

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def help(self) -> str:
        """From the source, since Python keeps no docstring of a field."""
        body = ast.parse(inspect.getsource(self.owner)).body[0].body  # type: ignore[attr-defined]
        after = {ast.unparse(line).partition(":")[0]: following for line, following in pairwise(body)}
        return " ".join(after[self.name].value.value.split())

    @property
    def variables(self) -> tuple[str, ...]:
        # Kubernetes sets WARMPOOL_PORT itself wherever a Service is named warmpool.
        own = "LISTEN_PORT" if self.name == "port" else self.name.upper()
        return (f"WARMPOOL_{own}", *self.aliases)


def setting(parse: Callable[[str], T], default: str, *aliases: str, secret: bool = False) -> T:
    """Declares a field, whose docstring is its help. `aliases` are other variables, such as Fission's."""
    metadata = {"setting": (default, parse, aliases, secret)}
    return field(default=parse(default), repr=not secret, metadata=metadata)


def describe(kind: type["ServerSettings"]) -> list[Setting]:
    owners = {name: owner for owner in reversed(kind.__mro__) for name in inspect.get_annotations(owner)}
    return [Setting(owners[item.name], item.name, *item.metadata["setting"]) for item in fields(kind)]


def load(kind: type[S], command: str, argv: Sequence[str], environ: Mapping[str, str] = os.environ) -> S:
    parser = argparse.ArgumentParser(f"warmpool {command}", description=kind.__doc__, allow_abbrev=False)
    for item in describe(kind):
        default = f"; default {item.default}" if item.default else ""
        switch: dict[str, Any] = {"nargs": "?", "const": "true"} if item.parse is boolean else {}
        meaning = item.help if {"-h", "--help"} & {*argv} else ""  # which is too slow for every start
        text = f"{meaning} [{', '.join(item.variables)}{default}]".replace("%", "%%")
        parser.add_argument(item.flag, metavar="BOOL" if switch else "VALUE", help=text, **switch)
    flags = vars(parser.parse_args(argv))

    values: dict[str, Any] = {}
    for item in describe(kind):
        given = [(item.flag, flags[item.name])] if flags[item.name] is not None else []
        given += [(name, environ[name]) for name in item.variables if environ.get(name)]
        if given:
            source, text = given[0]
            try:
                values[item.name] = item.parse(text)
            except ValueError as error:
                raise BadSetting(f"{source}: {'the value' if item.secret else repr(text)} {error}") from None
    return kind(**values)


# Parsers. Each error completes the sentence "<the value> ...".
# hack/generate/schemas.py reads a parser's limits from its closure, by the names of the parameters.


def boolean(text: str) -> bool:
    if text.lower() not in ("1", "t", "true", "0", "f", "false"):
        raise ValueError("is not true or false")
    return text.lower() in ("1", "t", "true")


def integer(low: int = 0, high: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or not low <= int(text) <= high:
            raise ValueError(f"is not a whole number from {low} to {high}")
        return int(text)

    return parse


port_number = integer(0, 65535)

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_SPAN = rf"({_NUMBER})({'|'.join(_UNITS)})"


def duration(text: str) -> float:
    """Seconds, from a bare number or Go's notation."""
    spans = text + "s" if re.fullmatch(_NUMBER, text) else text
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_SPAN, spans))
    if not re.fullmatch(f"(?:{_SPAN})+", spans) or seconds <= 0:
        raise ValueError("is not a positive duration such as 90s or 1h30m")
    return seconds


def duration_or_zero(text: str) -> float:
    return 0.0 if text in ("0", "0s") else duration(text)


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"is not one of {', '.join(choices)}")
        return text

    return parse


def matching(pattern: str, what: str) -> Callable[[str], str]:
    """Accepts the empty string too, which means unset."""

    def parse(text: str) -> str:
        if text and not re.fullmatch(pattern, text):
            raise ValueError(f"is not {what}")
        return text

    return parse


def list_of(parse: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    return lambda text: tuple(parse(item.strip()) for item in text.split(",") if item.strip())


namespace_name = matching(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "a namespace's name")
object_name = matching(names.OBJECT.pattern, "a Kubernetes name")


@dataclass(frozen=True)
class ServerSettings:
    host: str = setting(str, "")
    """Address to listen on. Empty for all of them."""
    log_level: str = setting(one_of("debug", "info", "warning", "error"), "info")
    """Lowest level to log."""
