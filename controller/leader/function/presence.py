"""Whether a pod is still at its address, for a leader that may have missed its end.

Addresses are used again, and a runtime does not check whom a call is for.
"""

import contextlib

from controller.core.pod.holding import FenceReply
from controller.core.pod.state import PodState
from controller.leader.context import Context
from controller.leader.fetchers import NoAnswer

TRUSTED = 0.25  # seconds, after its fetcher has confirmed its UID
TRUSTED_UNASKED = 30.0  # for Fission's fetcher, which cannot


def is_watched(context: Context, namespace: str) -> bool:
    return context.state.effects.holds_lease() and context.caches.pods.healthy_in(namespace)


async def confirm(context: Context, pod: PodState) -> bool:
    asked_at, age = context.clock(), context.clock() - max(pod.holding.seen_at, pod.first_seen)
    if not pod.observed.builtin_fetcher:
        return age < TRUSTED_UNASKED
    with contextlib.suppress(NoAnswer):
        if age >= TRUSTED and await context.fetchers.fence(pod) is FenceReply.USED:
            pod.holding.seen_at, age = asked_at, 0
    return age < TRUSTED
