"""When a taken pod's successor waits, so that its start does not take the CPU from callers' loads.

A ReplicaSet makes the successor once the pod is claimed, so it is the claim that waits.
"""

from controller.core.pool import sizing
from controller.core.pool.state import Pool

LONGEST_WAIT = 5.0  # seconds from the start of the pod's load
LOOK_EVERY = 0.1
BURST = 2  # loads on one node that callers wait for


def can_wait(pool: Pool) -> bool:
    """Not if it is empty, owes a function a pod, is being changed, or sizes itself by its refill time."""
    return bool(pool.ready) and pool.steady and not (any(pool.queues.values()) or sizing.bounds(pool))
