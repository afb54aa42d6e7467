"""A node is being drained. Its pods hold the drain up until they are replaced, or until a deadline."""

from dataclasses import dataclass, field

from controller.core.pod.state import PodState
from controller.records.pod import Departure


@dataclass(slots=True)
class Cordon:
    since: float  # when we first saw it
    born_under: set[str] = field(default_factory=set)  # the UIDs of pods that were made there all the same

    def moves(self, pod: PodState) -> bool:
        """Whether the pod's replacement would land on another node."""
        return not (pod.observed.uid in self.born_under or pod.observed.tolerates_cordon)


def review(pod: PodState, cordon: Cordon | None, drain_timeout: float) -> None:
    """The departure is stored on the pod, so that a change of leader does not restart its clock."""
    if cordon is None or not pod.used:
        pod.departure = None
    elif pod.departure is None:
        ours = Departure(int(cordon.since), int(cordon.since + drain_timeout * cordon.moves(pod)))
        pod.departure = min(ours, pod.observed.departure or ours, key=lambda departure: departure.deadline)
