"""News of nodes."""

from controller.core.pod.departure import Cordon
from controller.core.state import LeaderState


def cordons_seen(state: LeaderState, now: float, nodes: set[str]) -> None:
    changed = nodes ^ state.cordons.keys()
    state.cordons = {node: state.cordons.get(node) or Cordon(now) for node in nodes}
    for pod in state.pods.values():
        if pod.observed.node in changed:
            pod.touch()
