"""Judges `requestsPerPod` and `concurrency` within each term, from the leases that callers held.

A leader knows nothing of an earlier one's leases, and an untap does not say which lease it ends. So a lease
counts only if one term alone saw all of it. The untap of any other may end a lease that is still in use, and
so raises that term's limit by one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hack.chaos.history import Lease, Losses, Span
from hack.namespace import name_of

MARGIN = 5  # seconds by which a lease outlasts its function's timeout


@dataclass(frozen=True)
class Usage:
    """How many leases were out as one was granted, and how many might be."""

    rule: str
    lease: Lease
    held: int
    allowed: int


def usages(leases: Sequence[Lease], terms: Sequence[Span], losses: Losses) -> Iterator[Usage]:
    certain: dict[tuple[Span, str], list[Lease]] = defaultdict(list)
    doubtful: dict[tuple[Span, str], list[Lease]] = defaultdict(list)
    for lease in leases:
        seen_by = [term for term in terms if term.overlaps(lease.asked, lease.settled)]
        in_time = lease.settled - lease.asked < lease.function["spec"]["functionTimeout"] + MARGIN
        sure = len(seen_by) == 1 and in_time and not losses.cover(lease.address, lease.asked, lease.settled)
        for term in seen_by:
            (certain if sure else doubtful)[term, name_of(lease.function)].append(lease)

    for key, group in certain.items():
        for lease in group:
            held = [other.address for other in group if other.got <= lease.got < other.returned]
            strays = [other.address for other in doubtful[key] if other.returned <= lease.got]
            spec, address = lease.function["spec"], lease.address
            per_pod = spec["requestsPerPod"]
            yield Usage("requestsPerPod", lease, held.count(address), per_pod + strays.count(address))
            yield Usage("concurrency", lease, len(held), spec["concurrency"] * per_pod + len(strays))


def excesses(found: Sequence[Usage]) -> Iterator[str]:
    for usage in found:
        if usage.held > usage.allowed:
            what = f"{name_of(usage.lease.function)} had {usage.held} leases, not {usage.allowed}"
            yield f"over {usage.rule}: {what}, at {usage.lease.address} at {usage.lease.got:.3f}"
