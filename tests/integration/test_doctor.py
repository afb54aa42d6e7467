"""Each check of `warmpool doctor` passes on a sound installation, and fails on one that is broken its way."""

import base64
import json
import time

from controller.certificates import issuing
from hack.process import free_port
from hack.waiting import eventually
from shared import labels
from tests.command import Warmpool
from tests.integration.controller.helpers import install_kind

KEY = "FISSION_INTERNAL_AUTH_SECRET"
DAY = 86400


async def doctor(space, *flags, **variables):
    """Each check's findings, as text."""
    done = await Warmpool.of(space)("doctor", "-n", space.name, "-o", "json", *flags, **variables)
    found, failed = {}, {}
    for item in json.loads(done.raw)["checks"]:
        found[item["check"]] = f"{found.get(item['check'], '')}\n{item['result']}: {item['message']}".strip()
        failed |= {item["check"]: None} if item["result"] == "failed" else {}
    assert done.cause.endswith(f"failed: {', '.join(failed)}") if failed else done.out
    return found


async def leading(space, *flags, **options):
    controller = await space.controller(*flags, **options)
    await eventually(lambda: controller.logged("leading"))
    return controller


async def deployment(space, *flags):
    """As the chart's, but without pods: the tests' controllers are processes."""
    tags = {"app.kubernetes.io/name": "warmpool", "app.kubernetes.io/component": "controller"}
    container = {"name": "controller", "image": "none", "args": ["controller", "--newer=1", *flags]}
    template = {
        "metadata": {"labels": tags},
        "spec": {"serviceAccountName": "ours", "containers": [container]},
    }
    spec = {"replicas": 0, "selector": {"matchLabels": tags}, "template": template}
    await space.create("Deployment", "warmpool-controller", metadata={"labels": tags}, spec=spec)


async def grant(space, rules):
    await space.api.apply(
        {"kind": "Role", "metadata": {"name": "ours", "namespace": space.name}, "rules": rules}
    )
    if not await space.find("RoleBinding", "ours"):
        subjects = [{"kind": "ServiceAccount", "name": "ours", "namespace": space.name}]
        await space.create("RoleBinding", "ours", roleRef={"kind": "Role", "name": "ours"}, subjects=subjects)


def rule(*resources, verbs=("*",)):
    return {"apiGroups": ["*"], "resources": resources, "verbs": verbs}


async def router(space, url, secret="", serves=""):
    variables = [{"name": KEY, "valueFrom": {"secretKeyRef": {"name": secret, "key": "secret"}}}]
    arguments = ["--routerPort", "8888", "--executorUrl", url]
    container = {"name": "router", "image": "none", "args": arguments, "env": variables if secret else []}
    container["env"].append({"name": "FISSION_RESOURCE_NAMESPACES", "value": serves or space.name})
    metadata = {"labels": {"application": "fission-router"}}
    await space.create("Pod", "router", metadata=metadata, spec={"containers": [container]})


def ingress(space):
    """The flag that lets in the routers of that namespace."""
    term = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [space.name, "another"]}
    peer = {
        "namespaceSelector": {"matchExpressions": [term]},
        "podSelector": {"matchLabels": {"application": "fission-router"}},
    }
    return "--pool-ingress=" + json.dumps([{"ports": [{"port": 8888}], "from": [peer]}])


async def test_a_sound_installation_passes_every_check(space):
    flags = (
        "--auth-secret-name=key",
        "--generate-auth-secret",
        "--webhook-secret=tls",
        "--watch-nodes=false",
        ingress(space),
    )
    await leading(space, *flags)
    await deployment(space, f"--namespaces={space.name}", *flags)
    await grant(space, [rule("*")])
    await router(space, f"http://warmpool.{space.name}.svc.cluster.local", "key")
    await space.environment(poolsize=1)
    await space.function()
    await space.warm("python", 1)
    await eventually(lambda: space.find("Secret", "tls"))

    done = await Warmpool.of(space)("doctor", "-n", space.name)
    checks = "crds leader rollouts reconciles nodes path permissions admission certificate signing router"
    checks += " namespaces network triggers registries provisioner forwarded pools functions"
    assert [line.split()[:2] for line in done.out.splitlines()[1:]] == [
        [name, "ok"] for name in checks.split()
    ]
    assert "expires in 364d" in done.row("certificate")["DETAIL"]
    assert done.row("functions")["DETAIL"] == "1 function can be served"
    assert len(await space.pods()) == 2  # the router and the pool's: the dry run made none


async def test_with_no_controller_it_finds_missing_crds_and_rights(space):
    await deployment(space, f"--namespaces={space.name}")
    kinds = "environments functions configmaps secrets events roles rolebindings deployments services"
    more = (
        "serviceaccounts",
        "leases",
        "namespaces",
        "poddisruptionbudgets",
        "timetriggers",
        "networkpolicies",
    )
    reads = rule("pods", verbs=("get", "list", "watch"))
    await grant(
        space,
        [rule(*kinds.split(), *more), rule("functionversions", "functionaliases", "replicasets"), reads],
    )
    proxy = await space.proxy()
    proxy.inject(where=lambda request: request.path == "/apis/fission.io/v1", status=404)

    found = await doctor(space, KUBECONFIG=proxy.kubeconfig)
    account = f"system:serviceaccount:{space.name}:ours"
    assert found["crds"].startswith("failed: fission.io/v1 lacks environments, functions, packages")
    assert found["leader"].startswith(f"failed: warmpool has no Lease in namespace {space.name}")
    assert found["permissions"].splitlines() == [
        f"failed: in namespace {space.name}, {account} may not get, list, watch packages; patch, delete pods",
        f"failed: cluster-wide, {account} may not list, watch nodes",
    ]
    assert found["admission"].startswith("ok: ")
    assert found["functions"] == found["signing"] == "skipped: no controller answers"


async def test_the_mesh_is_checked_also_when_no_controller_answers(space):
    await deployment(space, f"--namespaces={space.name}", "--enable-istio=true")
    tags = (await space.get("Deployment", "warmpool-controller"))["metadata"]["labels"]
    metadata = {"labels": tags | {"sidecar.istio.io/inject": "true"}}
    spec = {"schedulerName": "none", "containers": [{"name": "controller", "image": "none"}]}
    await space.create("Pod", "bare", metadata=metadata, spec=spec)
    ready = {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}
    ready["containerStatuses"] = [{"name": "controller", "ready": True}]
    await space.patch("Pod", "bare", {"status": ready}, subresource="status")
    found, rest = (await doctor(space, "--check=mesh"))["mesh"].splitlines()
    assert "ask for a sidecar and have none" in found and rest == "skipped: no controller answers"


async def test_it_finds_a_leader_that_is_cut_off_or_gone(space):
    controller = await leading(space, "--lease-duration=2s", proxy=True)
    await controller.proxy.refuse()

    async def lapsed():
        return not (await controller.read("/v2/status")).json()["controller"]["leaseValid"]

    await eventually(lapsed)
    found = await doctor(space)
    assert f"failed: {controller.name} cannot renew its Lease, so its pools cannot refill" in found["leader"]
    assert f"failed: {controller.name} cannot watch environments" in found["leader"]
    await controller.kill()
    assert (await doctor(space))["leader"].startswith(f"failed: no answer from {controller.url}")


async def test_it_finds_a_webhook_that_is_down_or_bypassed(space):
    await deployment(space, f"--namespaces={space.name}")
    await space.cluster.webhook.stop()
    down = (await doctor(space))["admission"]
    assert (
        down.startswith(f"failed: a pod in namespace {space.name} is refused") and "calling webhook" in down
    )

    async def bypassed():
        return "does not pass warmpool's webhook" in (await doctor(space))["admission"]

    async def admits():
        return (await doctor(space))["admission"].startswith("ok")

    try:
        await space.api.delete("MutatingWebhookConfiguration", space.cluster.webhook.CONFIGURATION)
        await eventually(bypassed)
    finally:
        await space.cluster.webhook.start()
        await space.cluster.webhook.register()
    await eventually(admits)


async def test_it_finds_a_certificate_that_is_missing_expired_overdue_or_untrusted(space):
    async def check(age):
        material = issuing.issue(f"warmpool-webhook.{space.name}.svc", 30 * DAY, time.time() - age)
        files = {"tls.crt": material.certificate, "tls.key": material.key, "ca.crt": material.authorities}
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        await space.api.apply(
            {"kind": "Secret", "metadata": {"name": "tls", "namespace": space.name}, "data": data}
        )
        return (await doctor(space))["certificate"]

    what = f"the certificate in Secret {space.name}/tls"
    await deployment(space, "--webhook-secret=tls")
    assert (await doctor(space))["certificate"] == 'failed: secrets "tls" not found'
    assert await check(33 * DAY) == f"failed: {what} expired 3d ago"
    assert await check(26.5 * DAY) == f"warning: {what} expires in 3d, and should have been renewed"

    await space.delete("Deployment", "warmpool-controller")
    name = space.cluster.webhook.CONFIGURATION  # which trusts another CA
    await deployment(space, "--webhook-secret=tls", f"--webhook-configuration={name}")
    untrusted = await check(0)
    assert untrusted.startswith(f"failed: {what} is not valid") and untrusted.endswith(f"caBundle of {name}")


async def test_it_finds_wrong_keys_stray_routers_and_every_function_that_cannot_be_served(space):
    stock, unsigned, foreign = [await space.sibling() for _ in range(3)]
    await leading(space, secret="the key")
    ours = f"http://warmpool.{space.name}"
    await router(stock, "http://executor.fission")
    await router(unsigned, ours)
    await router(foreign, ours, "theirs")
    await foreign.create("Secret", "theirs", stringData={"secret": "their key"})
    await space.environment(poolsize=1)
    await space.function("sound")
    await space.function("secretless", secrets=["login"])
    await space.function("steady", InvokeStrategy={"ExecutionStrategy": {"ExecutorType": "newdeploy"}})
    await stock.function("unwatched")
    await space.warm("python", 1)

    found = await doctor(space, "-A", **{KEY: "a wrong key"})
    assert found["signing"].startswith(f"failed: the controller refuses the key from {KEY}")
    for place, says in (
        (stock, f"calls http://executor.fission; set its --executorUrl to {ours}"),
        (unsigned, "does not sign its calls"),
        (foreign, "signs with a key that the controller refuses; set signing.existingSecret=theirs"),
    ):
        assert f"failed: the router in namespace {place.name} {says}" in found["router"]
    functions = found["functions"]
    assert f"failed: {space.name}/secretless: Secret {space.name}/login does not exist" in functions
    assert f"failed: {space.name}/steady: " in functions and "its executor type is newdeploy" in functions
    assert f"failed: {stock.name}/unwatched: warmpool does not watch namespace {stock.name}" in functions
    assert "/sound" not in functions and "key" not in functions


async def test_what_the_user_may_not_see_is_skipped(space):
    controller = await leading(space, "--webhook-secret=tls")
    await space.create("ServiceAccount", "ours")
    await grant(space, [rule("deployments", verbs=["list"])])
    await deployment(space, f"--namespaces={space.name}", "--webhook-secret=tls")
    proxy = await space.proxy(await space.cluster.token(space.name, "ours"))

    found = await doctor(space, f"--url={controller.url}", KUBECONFIG=proxy.kubeconfig)
    for check in ("permissions", "admission", "certificate", "router"):
        assert found[check].startswith("skipped: ")
    assert found["signing"].startswith("warning: signing is off")


async def test_it_takes_the_path_of_a_call_and_finds_a_pod_that_the_leader_cannot_reach(space):
    await leading(space)
    standby = await space.controller()
    await space.environment(poolsize=1)
    (pod,) = await space.warm("python", 1)

    async def path():
        return (await doctor(space, f"--url={standby.url}"))["path"]

    assert await path() == "ok: a call through 1 controller reaches the leader, which reaches 1 pool"
    await space.node.pod(pod).sandbox.cut_off_fetcher()
    unreached = (
        f"failed: Environment {space.name}/python: the leader cannot reach pod {pod['metadata']['name']}"
    )
    assert (await path()).startswith(unreached)


async def test_it_lists_the_environments_that_forwarded_calls_need_and_can_be_a_gate(space):
    unwatched = await space.sibling()
    await leading(space, f"--forward-url=http://127.0.0.1:{free_port()}")
    steady = {"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy"}}}
    for name in ("python", "node", "go"):
        await space.environment(name, poolsize=0)
    await space.function("served", "go")
    await space.function("steady", "go", **steady)
    await unwatched.function("steady", "go", **steady)

    async def gate(*flags):
        return await Warmpool.of(space)("doctor", "--check=forwarded", "--strict", *flags)

    passed = await gate("-n", space.name)
    assert [line.split()[:2] for line in passed.out.splitlines()[1:]] == [["forwarded", "ok"]]
    unseen = await Warmpool.of(space)("doctor", "--check=router", "--strict")
    assert unseen.cause == "1 check failed: router" and b"yet no pod has the label" in unseen.raw
    for name in ("a", "b"):
        await space.function(name, annotations={labels.SERVE: "false"})
    await unwatched.function("far", "node")
    failed = await gate("-A")
    assert failed.cause == "1 check failed: forwarded"
    text, needs = failed.raw.decode(), "still needs Fission's pool, for"
    kept = f"{space.name}/a, {space.name}/b (its annotation warmpool/serve is false)"
    assert f"Environment {space.name}/python {needs} {kept}" in text
    assert f"Environment {unwatched.name}/node {needs} {unwatched.name}/far (warmpool does not watch" in text
    assert f"{space.name}/go" not in text and f"{unwatched.name}/go" not in text
    assert (await doctor(space, "--check=forwarded"))["forwarded"].startswith("warning: ")

    await space.create("ServiceAccount", "ours")
    await grant(space, [rule("*")])
    proxy = await space.proxy(await space.cluster.token(space.name, "ours"))
    blind = await gate("-n", unwatched.name, f"--kubeconfig={proxy.kubeconfig}")
    assert blind.cause == "1 check failed: forwarded" and b"skipped" in blind.raw


async def test_it_finds_a_webhook_replica_in_a_crash_loop_and_a_stuck_rollout(space):
    """No node runs these pods, so the test writes their status as a kubelet would."""
    tags = {"app.kubernetes.io/name": "warmpool", "app.kubernetes.io/component": "webhook"}
    pod = {"schedulerName": "none", "containers": [{"name": "webhook", "image": "none"}]}
    spec = {
        "replicas": 3,
        "progressDeadlineSeconds": 1,
        "selector": {"matchLabels": tags},
        "template": {"metadata": {"labels": tags}, "spec": pod},
    }
    await space.create("Deployment", "warmpool-webhook", metadata={"labels": tags}, spec=spec)

    async def stuck():
        conditions = (await space.get("Deployment", "warmpool-webhook"))["status"].get("conditions", ())
        return any(item["reason"] == "ProgressDeadlineExceeded" for item in conditions)

    await eventually(stuck)
    names = [item["metadata"]["name"] for item in await space.pods()]
    ended = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    container = {"name": "webhook", "image": "none", "imageID": "", "ready": False, "lastState": ended}
    for name, restarts, state in (
        (names[0], 1, {"waiting": {"reason": "CrashLoopBackOff"}}),
        (names[1], 4, {"running": {}}),
    ):
        status = {"containerStatuses": [container | {"restartCount": restarts, "state": state}]}
        await space.patch("Pod", name, {"status": status}, subresource="status")

    rollout, loop, starting = (await doctor(space, "--check=rollouts"))["rollouts"].splitlines()
    assert rollout.startswith("failed: the rollout of Deployment warmpool-webhook is stuck: ProgressDeadline")
    assert loop == (
        f"failed: {names[0]}, {names[1]}: container webhook is in a crash loop, last with exit code 137"
        f" (OOMKilled); see kubectl logs -n {space.name} {names[0]} --previous"
    )
    assert starting.startswith(f"warning: {names[2]}: not ready")


async def test_it_says_a_repeated_cause_once_and_warns_of_what_a_pool_does_not_get(space):
    await leading(space, "--pool-size-limit=1")
    await space.environment(poolsize=5, annotations={labels.MAX_SIZE: "many"})
    for name in ("go", "node"):
        await space.environment(name, poolsize=1, image="absent")
        await space.function(name, name)
    for number in range(7):
        await space.function(f"f{number}", secrets=["login"])
    here = space.name

    await space.warm("python", 1)

    async def obstructed():
        pools = (await space.controllers[0].read("/v2/status")).json()["pools"]
        # A node words its first failure to pull otherwise, and each pod moves on from that in its own time.
        return sum("Back-off" in pool["obstacle"]["message"] for pool in pools if pool["obstacle"]) == 2

    await eventually(obstructed)
    found = await doctor(space, "--check=pools", "--check=functions")
    secretless, starved = found["functions"].splitlines()
    assert secretless.endswith(f"{here}/f4 and 2 more: Secret {here}/login does not exist")
    both = f"{here}/go, {here}/node"
    assert starved.startswith(f"failed: Environment {both} cannot refill, which blocks {both}: image")
    ignored, limit = found["pools"].splitlines()
    assert ignored.startswith(f"warning: Environment {here}/python: ") and labels.MAX_SIZE in ignored
    assert limit.startswith(f"warning: Environment {here}/python: ") and "and not 5" in limit


async def test_it_finds_a_reconcile_that_keeps_failing(space):
    controller = await leading(space, proxy=True)
    controller.proxy.inject(method="POST", resource="deployments", status=500, text="etcd is full")
    await space.environment()

    async def failing():
        return (await controller.read("/v2/status")).json()["failingReconciles"]

    await eventually(failing, 90)
    found = (await doctor(space, "--check=reconciles"))["reconciles"]
    assert found.startswith("failed: Reconciling") and "etcd is full" in found


async def test_it_finds_settings_of_fissions_executor_that_ours_lack(space):
    url = "http://statesvc.fission:8893"
    variables = [{"name": "STATESVC_URL", "value": url}, {"name": "FISSION_TENANCY_MODE", "value": "dynamic"}]
    spec = {"containers": [{"name": "executor", "image": "none", "env": variables}]}
    await space.create("Pod", "executor", metadata={"labels": {"svc": "executor"}}, spec=spec)
    lacking = await leading(space)
    state, tenancy = (await doctor(space, "--check=executor"))["executor"].splitlines()
    assert state.startswith("failed: ") and state.endswith(f"set fission.stateUrl={url}")
    assert tenancy.startswith("warning: ") and tenancy.endswith("set tenancy.mode=dynamic")
    await lacking.stop()
    await install_kind(space, "FissionTenant", "Cluster")
    await leading(space, f"--state-url={url}", "--tenancy=dynamic")
    assert (await doctor(space, "--check=executor"))["executor"].startswith("ok: ")
    await space.delete("Pod", "executor", grace=0)


async def test_it_names_whom_the_policies_shut_out_and_a_namespace_without_its_policy(space):
    async def network():
        return (await doctor(space, "--check=network"))["network"].splitlines()

    await deployment(space)
    assert await network() == [
        "warning: any pod can call and reload any function's pod; set networkPolicy.enabled=true"
    ]
    await space.delete("Deployment", "warmpool-controller")
    await deployment(space, ingress(space), "--metrics-port=8080")
    await leading(space)  # which writes no policy
    await space.environment(poolsize=0)
    await eventually(lambda: space.list("Deployment", labels.POOL))
    nobody, lacking = await network()
    assert nobody.startswith("warning: no pod matches networkPolicy.callers")
    assert lacking.startswith(f"failed: namespace {space.name} lacks the policy warmpool-pools")

    elsewhere = await space.sibling()
    await router(space, "http://warmpool"), await router(elsewhere, "http://warmpool")
    for name in (labels.POOL_POLICY, "warmpool-controller"):
        await space.create("NetworkPolicy", name, spec={"podSelector": {}})
    tags = {"labels": {"app.kubernetes.io/name": "prometheus"}}
    await elsewhere.create(
        "Pod", "scraper", metadata=tags, spec={"containers": [{"name": "a", "image": "a"}]}
    )
    assert await network() == [
        f"failed: networkPolicy.callers shuts out the router {elsewhere.name}/router",
        f"warning: networkPolicy.scrapers keeps {elsewhere.name}/scraper from the controller's metrics",
    ]


async def test_it_names_open_load_routes_withheld_logins_and_environments_that_lose_something(space):
    await install_kind(space, "HTTPTrigger", "Namespaced")
    await leading(space)
    await deployment(space, "--insecure-registries=10.0.0.2:5000")
    for name, spec in {
        "exact": {"relativeurl": "/a"},
        "kept": {"prefix": "/a", "keepPrefix": True},
        "stripped": {"prefix": "/a"},
        "v2": {"prefix": "/v2", "keepPrefix": True},
    }.items():
        await space.create("HTTPTrigger", name, spec=spec)
    login = {"imagePullSecrets": [{"name": "login"}]}
    for name, oci in {
        "anonymous": {"image": "10.0.0.1:5000/a"},
        "listed": {"image": "10.0.0.2:5000/a", **login},
        "public": {"image": "registry.example.com/a", **login},
        "withheld": {"image": "10.0.0.1:5000/a", **login},
    }.items():
        await space.package(name, deployment={"type": "oci", "oci": oci})
    await space.environment("many", poolsize=0, allowedFunctionsPerContainer="infinite")
    await space.environment("unsafe", runtime={"image": "a", "podspec": {"containers": [], "hostPID": True}})

    async def named():
        found = await doctor(
            space, *(f"--check={name}" for name in ("triggers", "registries", "pools", "functions"))
        )
        here = space.name
        assert found["triggers"].startswith(f"warning: HTTPTrigger {here}/stripped, {here}/v2: whoever")
        assert found["registries"].startswith(
            f"warning: Package {here}/withheld: no login is sent to 10.0.0.1:5000"
        )
        assert f"Environment {here}/many: " in found["pools"] and "warmpool/multi-function" in found["pools"]
        assert f"Environment {here}/unsafe cannot" in found["functions"] and "hostPID" in found["functions"]
        return True

    await eventually(named, 20)


async def test_it_finds_an_unrouted_namespace_an_unneeded_pool_and_a_pull_that_needs_a_node(space):
    await leading(space, "--forward-url=http://executor.fission")
    await router(space, f"http://warmpool.{space.name}", serves="default,shop")
    for name in ("python", "needed"):
        await space.environment(name, poolsize=0)
        tags = {"executorType": "poolmgr", "managed": "true", "environmentName": name}
        metadata = {"labels": tags | {"environmentNamespace": space.name}}
        await space.create(
            "Pod", name, metadata=metadata, spec={"containers": [{"name": "a", "image": "none"}]}
        )
    await space.function()
    await space.function("theirs", "needed", annotations={labels.SERVE: "false"})
    image = {"image": "1234.dkr.ecr.eu-west-1.amazonaws.com/shop:1"}
    for name, oci in (("bare", image), ("signed-in", image | {"imagePullSecrets": [{"name": "login"}]})):
        await space.package(name, deployment={"type": "oci", "oci": oci})
        await space.function(name, "needed", code=None)

    found = await doctor(space, "--check=namespaces", "--check=unneeded", "--check=forwarded")
    assert found["namespaces"].startswith(f"warning: no router serves namespace {space.name}, so its routes")
    assert found["unneeded"].startswith(
        f"warning: Fission keeps 1 idle pod for Environment {space.name}/python,"
    )
    assert f"{space.name}/bare (its image is in a cloud's registry" in found["forwarded"]
    assert "signed-in" not in found["forwarded"]
