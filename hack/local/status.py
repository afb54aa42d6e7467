"""A pod's status as the scheduler and the kubelet would decide and write it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from shared.wire import Json


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@dataclass
class Container:
    spec: Json
    state: Json = field(default_factory=lambda: {"waiting": {"reason": "ContainerCreating"}})
    last_state: Json = field(default_factory=dict)
    restarts: int = 0

    @property
    def running(self) -> bool:
        return "running" in self.state


def obstacle(pod: Json, node: Json) -> str:
    """Why the pod cannot go on the node, if so. Resources and affinities are not weighed."""
    if node["spec"].get("unschedulable"):
        return "node(s) were unschedulable"
    if not pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items():
        return "node(s) didn't match Pod's node affinity/selector"
    for taint in node["spec"].get("taints", []):
        tolerated = any(_tolerates(toleration, taint) for toleration in pod["spec"].get("tolerations", []))
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return f"node(s) had untolerated taint {{{taint['key']}: {taint.get('value', '')}}}"
    return ""


def _tolerates(toleration: Json, taint: Json) -> bool:
    same = all(toleration.get(key, taint[key]) == taint[key] for key in ("key", "effect"))
    return same and (toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))


def unschedulable(obstacles: list[str]) -> Json:
    counts = ", ".join(f"{obstacles.count(text)} {text}" for text in sorted(set(obstacles)))
    message = f"0/{len(obstacles)} nodes are available: {counts}."
    return {
        "conditions": [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        ]
    }


def on_node(ip: str, started: str, containers: Iterable[Container], unready: str) -> Json:
    """`unready` names a container whose readiness probe fails, if any."""
    statuses = [
        {
            "name": container.spec["name"],
            "image": container.spec["image"],
            "imageID": "",
            "state": container.state,
            "lastState": container.last_state,
            "resources": container.spec.get("resources", {}),
            "restartCount": container.restarts,
            "started": container.running,
            "ready": container.running and container.spec["name"] != unready,
        }
        for container in containers
    ]
    ready = all(status["ready"] for status in statuses)
    verdict = {"status": str(ready), "reason": None if ready else "ContainersNotReady"}
    return {
        "phase": "Running"
        if all(status["started"] or status["lastState"] for status in statuses)
        else "Pending",
        "hostIP": "127.0.0.1",
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": started,
        "conditions": [
            {"type": "Initialized", "status": "True"},
            {"type": "ContainersReady", **verdict},
            {"type": "Ready", **verdict},
        ],
        "containerStatuses": sorted(statuses, key=lambda status: status["name"]),
    }
