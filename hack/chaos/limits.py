"""Judges `requestsPerPod` across terms, and `concurrency` within each, from the leases that callers held.

An untap does not say which lease it ends. So one that is slow to reach a new leader, which has by then found
that call to be over, may end a lease that is still in use. It raises that term's limits by one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hack.chaos.history import Lease, Losses, Span
from hack.namespace import name_of

MARGIN = 5  # seconds by which a lease outlasts its function's timeout
SLOW_UNTAP = 0.05


@dataclass(frozen=True)
class Usage:
    """How many leases were out as one was granted, and how many might be."""

    rule: str
    lease: Lease
    held: int
    allowed: int


def usages(leases: Sequence[Lease], terms: Sequence[Span], losses: Losses) -> Iterator[Usage]:
    certain: dict[str, list[Lease]] = defaultdict(list)
    strays: dict[tuple[Span, str], list[Lease]] = defaultdict(list)
    for lease in leases:
        name, seen_by = name_of(lease.function), _terms(terms, lease.asked, lease.settled)
        in_time = lease.settled - lease.asked < lease.function["spec"]["functionTimeout"] + MARGIN
        sure = in_time and not losses.cover(lease.address, lease.asked, lease.settled)
        if sure and len(_terms(terms, lease.got, lease.got)) < 2:  # else its answer may have been frozen
            certain[name].append(lease)
        slow = len(seen_by) > 1 and lease.settled > lease.returned + SLOW_UNTAP
        for term in seen_by if slow or not sure else ():
            strays[term, name].append(lease)

    for name, group in certain.items():
        for lease in group:
            spec, address, at = lease.function["spec"], lease.address, lease.got
            held, per_pod = (
                [other for other in group if other.got <= at < other.returned],
                spec["requestsPerPod"],
            )
            in_office = _terms(terms, lease.asked, at)
            ended = [
                other.address for term in in_office for other in strays[term, name] if other.returned <= at
            ]
            in_pod = sum(other.address == address for other in held)
            yield Usage("requestsPerPod", lease, in_pod, per_pod + ended.count(address))
            if len(in_office) == 1:  # a successor does not count the calls in pods that it has not adopted
                own = sum(_terms(terms, other.asked, at) == in_office for other in held)
                yield Usage("concurrency", lease, own, spec["concurrency"] * per_pod + len(ended))


def _terms(terms: Sequence[Span], start: float, end: float) -> list[Span]:
    return [term for term in terms if term.overlaps(start, end)]


def excesses(found: Sequence[Usage]) -> Iterator[str]:
    for usage in found:
        if usage.held > usage.allowed:
            what = f"{name_of(usage.lease.function)} had {usage.held} leases, not {usage.allowed}"
            yield f"over {usage.rule}: {what}, at {usage.lease.address} at {usage.lease.got:.3f}"
