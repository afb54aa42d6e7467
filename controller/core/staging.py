"""Which archive to unpack in which idle pod, ahead of any call."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from controller.core.function_state import FunctionState
from controller.core.pod_state import PodState
from controller.core.pool import Pool
from controller.records import Package

MIN_STAY = 30.0  # seconds before a staged archive makes way for another, which bounds the downloads of a pod


class Candidate(NamedTuple):
    package: Package
    cold: bool
    active_at: float  # when its function was last loaded for a caller, or changed


def candidate(package: Package, function: FunctionState | None, changed_at: float) -> Candidate:
    if function is None:
        return Candidate(package, True, changed_at)
    cold = function.spec.once_only or not (function.serving or function.loading)
    return Candidate(package, cold, max(changed_at, function.cold_started_at))


def ranked(candidates: Iterable[Candidate]) -> list[Package]:
    """A cold function's next call needs a pod for certain. Then the recent past is our best guess."""
    return [
        item.package
        for item in sorted(candidates, key=lambda item: (item.cold, item.active_at), reverse=True)
    ]


def stageable(pool: Pool, now: float) -> list[PodState]:
    """Its pods that could be given an archive. Not spares, which are on their way out."""
    if pool.shared:
        return []
    able = (pod for pod in pool.ready if pod.observed.can_stage and now >= pod.stage_after)
    return [pod for pod in able if not (pod.spare or pod.outdated)]


def next_staging(
    pods: list[PodState], ranking: Iterable[Package], now: float
) -> tuple[PodState, Package] | None:
    """Each of the likeliest archives gets a pod. Pods that are left over get second copies, for bursts."""
    likeliest: dict[str, Package] = {}
    for package in ranking:
        if len(likeliest) == len(pods):
            break
        likeliest.setdefault(package.digest, package)
    if not likeliest:
        return None
    copies = Counter(pod.staged for pod in pods)
    package = min(likeliest.values(), key=lambda item: copies[item.digest])
    if empty := next((pod for pod in pods if not pod.staged), None):
        return empty, package
    settled = [pod for pod in pods if now >= pod.staged_at + MIN_STAY]
    unwanted = [pod for pod in settled if pod.staged not in likeliest]
    # A missing archive does not wait for a second copy of another to have had its stay.
    duplicates = [pod for pod in pods if copies[pod.staged] > 1 and not copies[package.digest]]
    return next(((pod, package) for pod in (*unwanted, *duplicates)), None)
