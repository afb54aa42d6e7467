"""Pieces that several records share."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple, Self


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @classmethod
    def parse(cls, text: str) -> Self:
        namespace, _, name = text.partition("/")
        return cls(namespace, name)


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why a pool is not getting its pods."""

    cause: Literal["image-pull", "scheduling", "container", "quota", "admission", "invalid-environment"]
    message: str


def unix_time(stamp: str | None) -> float:
    return datetime.fromisoformat(stamp).timestamp() if stamp else 0.0


def whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,19}", text.strip()) else None


_SCALE = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "k": 1e3}


def cores(quantity: str) -> float:
    """A CPU quantity as the API server spells it."""
    scale = _SCALE.get(quantity[-1:])
    return float(quantity[:-1]) * scale if scale else float(quantity)
