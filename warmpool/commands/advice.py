"""What to do about each cause that the controller gives for refusing or delaying a call."""

from controller.causes import Cause
from controller.records import Key
from shared import labels
from shared.wire import Json

PASSING = {Cause.BUILDING, Cause.CONCURRENCY, Cause.EMPTY_POOL, Cause.OVERLOAD}  # these end by themselves
OF_CALLS = {Cause.CALL_TIMEOUT, Cause.SERVER_ERRORS, Cause.CRASHED, Cause.OUT_OF_MEMORY}

MOVABLE = (
    "its code comes from a tag or URL that can move, so the last good code may be lost;"
    " give the Package's archive a checksum, or name its image by digest"
)

ADVICE: dict[str, str] = {
    Cause.IMAGE_PULL: (
        "Correct spec.runtime.image of Environment {environment}, or give it an imagepullsecret."
        " If the image is the fetcher's, see the chart's fetcher.image and fetcher.pullSecrets."
    ),
    Cause.SCHEDULING: "Add a node that fits, or relax the resources, nodeSelector, affinity or tolerations of"
    " Environment {environment} or of the operator's pod-spec patch.",
    Cause.CONTAINER: "See why the container stops: kubectl describe pods {pods}",
    Cause.QUOTA: "Raise the ResourceQuota, or lower the poolsize or resources of Environment {environment}:"
    " kubectl describe resourcequota -n {pool_namespace}",
    Cause.ADMISSION: (
        "If the message names a policy, make Environment {environment} meet it; `warmpool preview`"
        " shows its pod. If it is about warmpool's webhook, run `warmpool doctor`."
    ),
    Cause.MESH: "Give the controllers a sidecar, and let it see and call namespace {pool_namespace}."
    " `warmpool doctor` says more.",
    Cause.INVALID_ENVIRONMENT: (
        "Correct that field of Environment {environment}; `warmpool preview` checks it."
    ),
    Cause.EMPTY_POOL: "Raise the poolsize of Environment {environment}, or let it grow with the annotation"
    f" {labels.MAX_SIZE}. If its pods are slow to start: kubectl describe pods {{pods}}",
    Cause.BUILDING: "Wait for the build. If it never ends, check that Fission's builder manager runs."
    " Up to v1.27 it builds an edited Package only when asked: fission package rebuild --name {package}",
    Cause.FAILED_BUILD: "Read the build log, mend the source, and build again:"
    " kubectl get packages.fission.io {package} -o jsonpath='{{.status.buildlog}}'",
    Cause.INVALID_PACKAGE: "Correct the Package: kubectl edit packages.fission.io {package}",
    Cause.INVALID_FUNCTION: "Correct that field: kubectl edit functions.fission.io {function}",
    Cause.IGNORED_SETTING: "Correct or remove that setting. Until then its default applies.",
    Cause.MISSING_FUNCTION: "Create the Function again, or stop calling it.",
    Cause.MISSING_ENVIRONMENT: "Create that Environment, or correct the Function's spec.environment.",
    Cause.MISSING_PACKAGE: "Create that Package, or correct the Function's spec.package.packageref.",
    Cause.MISSING_SECRET: "Create that Secret, or take it out of the Function's spec.secrets.",
    Cause.MISSING_CONFIGMAP: "Create that ConfigMap, or take it out of the Function's spec.configmaps.",
    Cause.CROSS_NAMESPACE: "Copy that object into the Function's namespace, or have the operator allow it.",
    Cause.CONCURRENCY: (
        "Raise the Function's spec.concurrency or spec.requestsPerPod, or let calls wait with the"
        f" annotation {labels.QUEUE}=true. A limit of loads is the controller's --max-loads."
    ),
    Cause.POD_LIMIT: "Use fewer pods, with a higher spec.requestsPerPod or a shorter spec.idletimeout, or ask"
    " the operator to raise the limit.",
    Cause.LOAD_FAILED: (
        "Check the code, the entry point (spec.package.functionName) and the Package's archive."
        " A changed Function or Package is tried at once. See also: warmpool logs {called} --previous"
    ),
    Cause.PULL_DENIED: "Name a pull Secret in the Package's spec.deployment.oci.imagePullSecrets, since the"
    " fetcher cannot use its node's identity. Until then, calls go to fission.forwardUrl, if that is set.",
    Cause.CHECK_FAILED: f"Mend the code, or the request in the annotation {labels.CHECK}, which must get a"
    " status below 400 in time. See also: warmpool logs {called} --previous",
    Cause.CALL_TIMEOUT: "Find what the call waits for, or raise the Function's spec.functionTimeout.",
    Cause.SERVER_ERRORS: "Mend the code and deploy it again. If the fault lay elsewhere, any edit of the"
    " Function's spec gives this code another try.",
    Cause.CRASHED: "Read what it last wrote: warmpool logs {called} --previous. A function must not end its"
    " runtime's process, and code 137 or 143 means that it was killed, as after a failed liveness probe.",
    Cause.OUT_OF_MEMORY: "Use less memory, lower spec.requestsPerPod, or raise"
    " spec.resources.limits.memory of Environment {environment}."
    " If the operator has set functionResources.enabled, the Function can have a limit of its own.",
    Cause.LOAD_TIMEOUT: "Make the function load faster, or raise its"
    " spec.InvokeStrategy.ExecutionStrategy.SpecializationTimeout.",
    Cause.OVERLOAD: "Give the pools more pods, or raise the controller's --max-waiting.",
    Cause.NO_LEADER: "The controller has lost touch with the API server. Run `warmpool doctor`.",
    Cause.API_SERVER: "The controller cannot read from the API server. Run `warmpool doctor`.",
    Cause.NOT_SERVED: (
        "Only Fission's own executor can run it, and the controller's --forward-url"
        " passes calls on to that."
        f" For a poolmgr function, see the annotation {labels.SERVE} and the controller's --serve."
    ),
}


def advise(cause: str, function: Json, controller: Json) -> str:
    if cause == Cause.NOT_SERVED and controller["forwardUrl"]:
        return f"Nothing: its calls are passed on to {controller['forwardUrl']}."
    environment, package = Key.parse(function["environment"]), Key.parse(function["package"])
    moved = environment.namespace == "default" and controller["functionNamespace"]
    home = moved or environment.namespace
    return ADVICE.get(cause, "Read the controller's log.").format(
        environment=environment,
        function=f"{function['name'].partition(':')[0]} -n {function['namespace']}",
        called=f"{function['name']} -n {function['namespace']}",
        package=f"{package.name} -n {package.namespace}",
        pool_namespace=home,
        pods=f"-n {home} -l {labels.POOL},{labels.ENVIRONMENT_NAME}={labels.label_value(environment.name)}",
    )
