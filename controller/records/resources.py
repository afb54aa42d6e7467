"""The CPU and memory of one container: all that Kubernetes can change in a running pod."""

import functools
import math
from typing import NamedTuple, Self

from controller.records import quantities
from controller.records.meta import amount
from shared.wire import Fields, Json, Malformed

_PLACES = (("requests", "cpu"), ("limits", "cpu"), ("requests", "memory"), ("limits", "memory"))
_MOST = 2**60
_KINDS = ("requests", "limits")


class Resources(NamedTuple):
    """In millicores and bytes. Zero is unset."""

    cpu_request: int = 0
    cpu_limit: int = 0
    memory_request: int = 0
    memory_limit: int = 0

    @classmethod
    def of(cls, raw: Json) -> "Resources":
        """From a container's `resources`, as the API server spells them."""
        return _shared(*[raw.get(kind, {}).get(name, "0") for kind, name in _PLACES]) if raw else _UNSET

    @classmethod
    def parse(cls, spec: Fields, problems: list[str]) -> Self:
        """A Function's. Whatever cannot be applied is added to `problems`."""
        amounts = dict.fromkeys(_PLACES, 0)
        try:
            if not spec.child("resources").raw:
                return cls()
            sections = {kind: spec.child("resources").child(kind) for kind in _KINDS}
        except Malformed as error:
            problems.append(f"spec.resources is ignored: {error}")
            return cls()
        problems += [
            f"spec.resources.{name[:63]} is ignored: cpu and memory belong under requests or limits"
            for name in spec.child("resources").raw
            if name.lower() not in _KINDS
        ]
        for kind, section in sections.items():
            for name, quantity in section.raw.items():
                place = f"{section.path}.{name[:63]}"
                try:
                    if (kind, name) not in amounts:
                        problems.append(
                            f"{place} is ignored: only cpu and memory can change in a running pod"
                        )
                    elif doubt := quantities.doubt(name, quantity):
                        problems.append(f"{place} is ignored: {doubt}")
                    elif quantity is not None:
                        amounts[kind, name] = _whole(name, str(quantity))
                except (ValueError, OverflowError):
                    problems.append(f"{place} is ignored: {str(quantity)[:40]!r} is not a quantity")
        for name in ("cpu", "memory"):
            if 0 < amounts["limits", name] < amounts["requests", name]:
                problems.append(f"spec.resources.requests.{name} is ignored: it is above its limit")
                amounts["requests", name] = 0
        return cls(*amounts.values())

    def encode(self) -> Json:
        raw: Json = {}
        for (kind, name), value in zip(_PLACES, self, strict=True):
            if value:
                raw.setdefault(kind, {})[name] = _quantity(name, value)
        return raw

    def overridden_by(self, other: "Resources") -> "Resources":
        """Where a request would then exceed its limit, the one that `other` does not set gives way."""
        cpu = _override(self[:2], other.cpu_request, other.cpu_limit)
        return Resources(*cpu, *_override(self[2:], other.memory_request, other.memory_limit))


_UNSET = Resources()


@functools.lru_cache(256)
def total_requests(*parts: Resources) -> Resources:
    return Resources(
        cpu_request=sum(part.cpu_request for part in parts),
        memory_request=sum(part.memory_request for part in parts),
    )


def _override(base: tuple[int, int], request: int, limit: int) -> tuple[int, int]:
    if limit:
        return request or min(base[0], limit), limit
    return request or base[0], base[1] and max(base[1], request)


def _quantity(name: str, value: int) -> str:
    if name == "cpu":
        return f"{value}m"
    return str(value) if value % 2**20 else f"{value // 2**20}Mi"


def _whole(name: str, quantity: str) -> int:
    value = math.ceil(round(amount(quantity) * (1000 if name == "cpu" else 1), 3))
    if not 0 <= value <= _MOST:
        raise ValueError(quantity)
    return value


@functools.lru_cache(256)
def _shared(*quantities: str) -> Resources:
    """Thousands of pods have the same."""
    return Resources(*(_whole(name, text) for (_, name), text in zip(_PLACES, quantities, strict=True)))
