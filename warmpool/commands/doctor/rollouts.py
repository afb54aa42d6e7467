"""Checks the chart's own Deployments. One sound replica hides the others' trouble from every other check."""

from collections.abc import AsyncIterator

from controller.causes import Cause
from controller.kube.resources import DEPLOYMENTS
from controller.records import Pod
from shared.wire import Json
from warmpool.commands.doctor.site import Finding, Site, Unknown
from warmpool.commands.output import by_cause

CHART = "app.kubernetes.io/name=warmpool,app.kubernetes.io/component in (controller,webhook)"
CRASHES = 2  # restarts after which a container that is not ready counts as being in a loop
LOGS = "<logs>"  # stands for the command, so that pods with one cause have one text


async def deployments(site: Site) -> AsyncIterator[Finding]:
    if not (found := await site.objects(DEPLOYMENTS, site.reach.home, CHART)):
        raise Unknown("no Deployment of the chart is to be seen")
    for finding in filter(None, map(_stuck, found)):
        yield finding
    troubles = [
        (pod["metadata"]["name"], (pod["metadata"]["namespace"], *trouble))
        for pod in await site.pods(CHART, site.reach.home)
        if (trouble := _trouble(pod))
    ]
    for names, (namespace, result, cause) in by_cause(troubles):
        logs = f"kubectl logs -n {namespace} {names.partition(',')[0]}"
        yield result, f"{names}: {cause.replace(LOGS, logs)}"
    names = " or ".join(item["metadata"]["name"] for item in found)
    yield "otherwise", f"no rollout of {names} is stuck, and no pod is unready"


def _stuck(deployment: Json) -> Finding | None:
    name = f"the rollout of Deployment {deployment['metadata']['name']}"
    conditions = {item["type"]: item for item in deployment.get("status", {}).get("conditions", ())}
    for kind, status in (("ReplicaFailure", "True"), ("Progressing", "False")):
        if (condition := conditions.get(kind, {})).get("status") == status:
            return "failed", f"{name} is stuck: {condition.get('reason')}: {condition.get('message', '')}"
    if deployment["spec"].get("paused"):
        return "warning", f"{name} is paused, so no upgrade takes effect; see kubectl rollout resume"
    return None


def _trouble(raw: Json) -> Finding | None:
    pod = Pod.parse(raw)
    if pod.ready:
        return None
    for container in raw.get("status", {}).get("containerStatuses", ()):
        state = container.get("state", {})
        # Between two back-offs the container runs, or has just ended.
        looping = not container["ready"] and container["restartCount"] >= CRASHES
        if looping or state.get("waiting", {}).get("reason") == "CrashLoopBackOff":
            end = state.get("terminated") or container.get("lastState", {}).get("terminated")
            how = f", last with exit code {end['exitCode']} ({end.get('reason', 'Error')})" if end else ""
            return "failed", f"container {container['name']} is in a crash loop{how}; see {LOGS} --previous"
    if pod.problem:  # a node may yet be added, but an image or a missing Secret will not mend itself
        return "warning" if pod.problem.cause == Cause.SCHEDULING else "failed", pod.problem.message
    return "warning", f"not ready; see {LOGS}"
