"""Which archive to unpack in which idle pod ahead of any call."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from controller.core.pod.occupancy import Empty
from controller.core.pod.state import PodState
from controller.core.pool.state import Pool
from controller.records import Package

MIN_STAY = 30.0  # seconds before a staged archive makes way for another, which bounds the downloads of a pod


class Candidate(NamedTuple):
    package: Package
    cold: bool
    active_at: float  # when its function was last loaded for a caller, or changed


def ranked(candidates: Iterable[Candidate]) -> list[Package]:
    """A cold function's next call needs a pod for certain. Then the recent past is our best guess."""
    return [
        item.package
        for item in sorted(candidates, key=lambda item: (item.cold, item.active_at), reverse=True)
    ]


def stageable(pool: Pool, now: float) -> dict[PodState, Empty]:
    """Its pods that could be given an archive. Not spares, which are on their way out."""
    able = (pod for pod in pool.ready if pod.observed.can_stage and not (pod.spare or pod.outdated))
    empty = {pod: pod.occupancy for pod in able if isinstance(pod.occupancy, Empty) and not pool.shared}
    return {pod: room for pod, room in empty.items() if now >= room.stage_after}


def next_staging(
    pods: dict[PodState, Empty], ranking: Iterable[Package], now: float
) -> tuple[PodState, Package] | None:
    """Each of the likeliest archives gets a pod. Pods that are left over get second copies, for bursts."""
    likeliest: dict[str, Package] = {}
    for package in ranking:
        if len(likeliest) == len(pods):
            break
        likeliest.setdefault(package.digest, package)
    if not likeliest:
        return None
    copies = Counter(room.staged for room in pods.values())
    package = min(likeliest.values(), key=lambda item: copies[item.digest])
    unstaged = [pod for pod, room in pods.items() if not room.staged]
    unwanted = [
        pod for pod, room in pods.items() if now >= room.staged_at + MIN_STAY and room.staged not in likeliest
    ]
    # A missing archive does not wait for a second copy of another to have had its stay.
    duplicates = [pod for pod, room in pods.items() if copies[room.staged] > 1 and not copies[package.digest]]
    return next(((pod, package) for pod in (*unstaged, *unwanted, *duplicates)), None)
