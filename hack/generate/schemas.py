"""JSON Schemas for the chart's values: that of a flag's parser, and those of Kubernetes' types."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from controller.settings import quantity
from shared import settings
from shared.wire import Json


def of(parse: Callable[[str], object]) -> Json:
    """Describes, as a YAML value, what a parser of `shared.settings` accepts as text."""
    match _origin(parse):
        case "boolean", _:
            return BOOLEAN
        case "duration", _:
            return DURATION
        case "duration_or_zero", _:
            return {"anyOf": [DURATION, {"enum": [0, "0", "0s"]}]}
        case "integer", limits:
            return integer(limits["low"], limits["high"])
        case "one_of", limits:
            return one_of(*limits["choices"])
        case "matching", _:
            return STRING | {"pattern": f"^({_pattern(parse)})?$"}
        case "list_of", limits:
            item = limits["parse"]
            if _origin(item)[0] == "matching":  # in a list, it cannot be empty
                return list_of(STRING | {"pattern": f"^({_pattern(item)})$"})
            return list_of(of(item))
    return STRING


def _origin(parse: Callable[[str], object]) -> tuple[str, Mapping[str, Any]]:
    """The name of the function that made this parser, and its arguments.

    Parsers that described themselves would add to the memory of the fetcher, which runs in every pod.
    """
    arguments = inspect.getclosurevars(parse).nonlocals if inspect.isfunction(parse) else {}
    return parse.__qualname__.partition(".")[0], arguments


def _pattern(parse: Callable[[str], object]) -> str:
    return str(_origin(parse)[1]["pattern"])


def integer(low: int, high: int) -> Json:
    return {"type": "integer", "minimum": low, "maximum": high}


def one_of(*choices: str) -> Json:
    return {"enum": list(choices)}


def list_of(item: Json) -> Json:
    return {"type": "array", "items": item}


def map_of(value: Json) -> Json:
    return OBJECT | {"additionalProperties": value}


def closed(**properties: Json) -> Json:
    """An object that may have no other keys."""
    return OBJECT | {"additionalProperties": False, "properties": properties}


BOOLEAN: Json = {"type": "boolean"}
STRING: Json = {"type": "string"}
OBJECT: Json = {"type": "object"}
DURATION = STRING | {"pattern": r"^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$", "allOf": [{"pattern": "[1-9]"}]}
QUANTITY: Json = {"type": ["string", "number"], "minimum": 0, "pattern": f"^({_pattern(quantity)})$"}
NAME = of(settings.object_name)
NAMES = of(settings.list_of(settings.object_name))

DEFINITIONS = {"resources": closed(requests=map_of(QUANTITY), limits=map_of(QUANTITY))}
RESOURCES: Json = {"$ref": "#/definitions/resources"}
