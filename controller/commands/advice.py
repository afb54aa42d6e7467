"""What to do about each cause that the controller gives for refusing or delaying a call."""

from controller.records import Key
from shared import labels
from shared.wire import Json

PASSING = {"building", "concurrency", "empty-pool", "overload"}  # these end by themselves

ADVICE = {
    "image-pull": "Correct spec.runtime.image of Environment {environment}, or give it an imagepullsecret."
    " If the image is the fetcher's, see the chart's fetcher.image and fetcher.pullSecrets.",
    "scheduling": "Add a node that fits, or relax the resources, nodeSelector, affinity or tolerations of"
    " Environment {environment} or of the operator's pod-spec patch.",
    "container": "See why the container stops: kubectl describe pods {pods}",
    "quota": "Raise the ResourceQuota, or lower the poolsize or resources of Environment {environment}:"
    " kubectl describe resourcequota -n {pool_namespace}",
    "admission": "If the message names a policy, make Environment {environment} meet it; `warmpool preview`"
    " shows its pod. If it is about warmpool's webhook, run `warmpool doctor`.",
    "invalid-environment": "Correct that field of Environment {environment}; `warmpool preview` checks it.",
    "empty-pool": "Raise the poolsize of Environment {environment}, or let it grow with the annotation"
    f" {labels.MAX_SIZE}. If its pods are slow to start: kubectl describe pods {{pods}}",
    "building": "Wait for the build. If it never ends, check that Fission's builder manager runs.",
    "failed-build": "Read the build log, mend the source, and build again:"
    " kubectl get packages.fission.io {package} -o jsonpath='{{.status.buildlog}}'",
    "invalid-package": "Correct the Package: kubectl edit packages.fission.io {package}",
    "invalid-function": "Correct that field: kubectl edit functions.fission.io {function}",
    "missing-function": "Create the Function again, or stop calling it.",
    "missing-environment": "Create that Environment, or correct the Function's spec.environment.",
    "missing-package": "Create that Package, or correct the Function's spec.package.packageref.",
    "missing-secret": "Create that Secret, or take it out of the Function's spec.secrets.",
    "missing-configmap": "Create that ConfigMap, or take it out of the Function's spec.configmaps.",
    "cross-namespace": "Copy that object into the Function's namespace, or have the operator allow it.",
    "concurrency": "Raise the Function's spec.concurrency or spec.requestsPerPod, or let calls wait with the"
    f" annotation {labels.QUEUE}=true. A limit of loads is the controller's --max-loads.",
    "load-failed": "Check the code, the entry point (spec.package.functionName) and the Package's archive."
    " A changed Function or Package is tried at once.",
    "load-timeout": "Make the function load faster, or raise its"
    " spec.InvokeStrategy.ExecutionStrategy.SpecializationTimeout.",
    "overload": "Give the pools more pods, or raise the controller's --max-waiting.",
    "no-leader": "The controller has lost touch with the API server. Run `warmpool doctor`.",
    "api-server": "The controller cannot read from the API server. Run `warmpool doctor`.",
    "not-served": "Only Fission's own executor can run it, and the controller's --forward-url passes calls"
    f" on to that. For a poolmgr function, see the annotation {labels.SERVE} and the controller's --serve.",
}


def advise(cause: str, function: Json, controller: Json) -> str:
    if cause == "not-served" and controller["forwardUrl"]:
        return f"Nothing: its calls are passed on to {controller['forwardUrl']}."
    environment, package = Key.parse(function["environment"]), Key.parse(function["package"])
    moved = environment.namespace == "default" and controller["functionNamespace"]
    home = moved or environment.namespace
    return ADVICE.get(cause, "Read the controller's log.").format(
        environment=environment,
        function=f"{function['name']} -n {function['namespace']}",
        package=f"{package.name} -n {package.namespace}",
        pool_namespace=home,
        pods=f"-n {home} -l {labels.POOL},{labels.ENVIRONMENT_NAME}={labels.label_value(environment.name)}",
    )
