"""A node: whether it is about to leave, and whether it still answers."""

import math
from dataclasses import dataclass, field

from controller.core.pod.state import PodState
from controller.records import Node


@dataclass(eq=False, slots=True)
class NodeState:
    observed: Node
    pods: dict[PodState, None] = field(default_factory=dict)
    born_leaving: set[PodState] = field(default_factory=set)  # were made there all the same
    silent: bool = False  # none of its pods answers, whatever Kubernetes says of it
    missed_at: float = -math.inf  # when one of them last failed to, if only for a moment

    def sends_away(self, pod: PodState) -> bool:
        """Whether it is leaving, and the pod's replacement would land on another node."""
        tolerated = pod.observed.tolerated
        return not (pod in self.born_leaving or "" in tolerated or self.observed.taints <= tolerated)
