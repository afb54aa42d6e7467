"""Functions in other namespaces, under each shape of the chart's RBAC."""

import base64
import time

from controller.certificates import issuing
from hack.waiting import eventually
from tests.e2e.release import CONFIGURATION, FUNCTIONS, HOME

GREETING = """
import pathlib

def main():
    return next(pathlib.Path("/secrets").glob("*/greeting/text")).read_text()
"""


async def greets(release, space):
    """Calls a function that needs its fetcher to read a Secret. Gives the function's pod."""
    metadata = {"name": "greeting", "namespace": space.name}
    await release.api.apply({"kind": "Secret", "metadata": metadata, "stringData": {"text": space.name}})
    await space.environment(poolsize=1, terminationGracePeriod=1)
    function = await space.function(code=GREETING, secrets=["greeting"])
    assert await release.router.answer(function) == space.name
    await release.run("warmpool doctor")  # which fails for a namespace without its NetworkPolicy
    selector = {"functionUid": function["metadata"]["uid"]}
    (pod,) = await eventually(lambda: release.api.list("Pod", labels=selector))
    return pod


async def test_with_all_namespaces_one_made_after_the_install_serves_a_function(release):
    await release.install(allNamespaces=True)
    name = f"later-{time.time_ns()}"
    pod = await greets(release, await release.namespace(name))
    assert (pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]) == (name, "warmpool-fetcher")
    await release.api.delete("Namespace", name, grace=0)


async def test_a_namespace_added_to_the_list_serves_a_function(release):
    added = await release.namespace("added")
    await release.install(namespaces=[FUNCTIONS, "added"])
    assert (await greets(release, added))["metadata"]["namespace"] == "added"

    account = f"system:serviceaccount:{HOME}:warmpool-controller"
    rights = f"kubectl auth can-i --list --as={account} --namespace"
    assert "deployments" in await release.run(rights, "added")
    assert "deployments" not in await release.run(rights, "kube-system")


async def test_fissions_secret_and_account_and_an_operators_certificate_are_used(release):
    fission, pools = await release.namespace("fission"), await release.namespace("fission-function")
    material = issuing.issue(issuing.host_name("warmpool-webhook", HOME), 86400, time.time())
    files = {"tls.crt": material.certificate, "tls.key": material.key, "ca.crt": material.authorities}
    tls = {name: base64.b64encode(data).decode() for name, data in files.items()}
    subject = {"kind": "ServiceAccount", "name": "fission-fetcher", "namespace": pools.name}
    rules = [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]
    binding = {"roleRef": {"kind": "Role", "name": "fission-fetcher"}, "subjects": [subject]}
    theirs = [
        ("Secret", "fission-internal-auth", fission.name, {"stringData": {"secret": "f" * 32}}),
        ("Secret", "operators-tls", HOME, {"data": tls}),
        ("ServiceAccount", "fission-fetcher", pools.name, {}),
        ("Role", "fission-fetcher", FUNCTIONS, {"rules": rules}),
        ("RoleBinding", "fission-fetcher", FUNCTIONS, binding),
    ]
    for kind, name, namespace, fields in theirs:
        await release.api.apply({"kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields})

    await release.install(
        functionNamespace=pools.name,
        signing={"existingSecret": "fission-internal-auth", "existingSecretNamespace": fission.name},
        webhook={"certificate": {"source": "existing", "secretName": "operators-tls"}},
        networkPolicy={"fissionNamespace": fission.name},
    )
    assert release.router.secret == "f" * 32
    pod = await greets(release, release.space)
    assert (pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]) == (pools.name, subject["name"])
    (hook,) = (await release.api.get("MutatingWebhookConfiguration", CONFIGURATION))["webhooks"]
    assert hook["clientConfig"]["caBundle"] == tls["ca.crt"]

    assert "admits pool pods" in await release.run(f"helm test warmpool --namespace={HOME} --logs")

    await release.uninstall()
    assert not await pools.pods(terminating=True)
    for kind, name, namespace, _ in theirs:
        assert await release.api.find(kind, name, namespace)
