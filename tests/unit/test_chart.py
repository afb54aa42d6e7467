"""What the chart renders, with the real helm and no cluster. tests/e2e installs it."""

import dataclasses
import functools
import json
import re
import shutil
import subprocess

import pytest
import yaml

import controller.settings
import webhook.settings
from controller.api import relay
from controller.leader.pool import template
from controller.records import Environment
from hack import ROOT, manifests, tools
from hack.node.cluster import CHART
from shared import admission, settings
from shared.podspec import patch_file
from warmpool import __version__
from warmpool.commands import cleanup

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
SCHEMA = json.loads((CHART / "values.schema.json").read_text())
PROGRAMS = {"controller": controller.settings.Settings, "webhook": webhook.settings.Settings}

# Every value that becomes a flag, away from its default.
EVERYTHING = {
    "image": {"repository": "registry.example/warmpool", "tag": "7", "pullPolicy": "Always"},
    "namespaces": ["default", "123"],
    "functionNamespace": "pools",
    "allowCrossNamespace": True,
    "podSpecPatch": {"nodeSelector": {"a": "b"}},
    "allowUnsafe": list(admission.SAFETY_RULES),
    "istio": {"enabled": True, "inject": True, "revision": "canary", "callerNamespaces": ["fission"]},
    "signing": {"existingSecret": "key", "existingSecretNamespace": "fission", "storageKeyScope": "cluster"},
    "fission": {
        "forwardUrl": "http://executor.fission",
        "serve": "selected",
        "serveNamespaces": ["123"],
        "functionServices": True,
        "stateUrl": "http://statesvc.fission:8893",
    },
    "functionResources": {"enabled": True, "loadCpuLimit": 1.5},
    "pools": {
        "minSize": 1,
        "maxSize": 9,
        "sizeLimit": 20,
        "namespacePodLimit": 200,
        "pullPolicy": "Never",
        "ownerReferences": False,
        "disruptionBudgets": False,
        "stagingBudget": 0,
    },
    "fetcher": {
        "kind": "fission",
        "image": "fetcher:1",
        "pullSecrets": ["a", "b"],
        "serviceAccount": "mine",
        "seccomp": False,
        "insecureRegistries": ["registry.local:5000"],
        "resources": {"requests": {"cpu": 0.5, "memory": 64000000}, "limits": {"cpu": 2, "memory": "1Gi"}},
    },
    "controller": {
        "logLevel": "debug",
        "watchNodes": False,
        "departureTaints": ["spot"],
        "leaseDuration": "15s",
        "idleTimeout": "1h30m",
        "reaperInterval": "500ms",
        "podReadyTimeout": "1m",
        "specializationTimeout": "3m",
        "drainTimeout": "1d",
        "keepFailedPods": "0s",
        "refreshRate": 7,
        "rollout": "safe",
        "probation": "90s",
        "routerMetricsPort": 0,
        "deletedSecretGrace": "1h",
        "maxProvisioned": 7,
        "keepWarm": 7,
        "loadBeforeTimers": False,
        "metricsInterval": "9s",
        "watchTimeout": "2m",
        "maxLoads": 0,
        "maxWaiting": 2000000,
    },
    "webhook": {
        "logLevel": "error",
        "port": 10250,
        "metricsPort": 10251,
        "hostNetwork": True,
        "certificate": {"source": "certManager", "lifetime": "47.5h90m"},
    },
    "networkPolicy": {"fissionNamespace": "fission"},
    "otel": {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector:4317", "OTEL_TRACES_SAMPLER_ARG": 0.1},
    "monitoring": {name: {"enabled": True} for name in ("serviceMonitor", "rules", "dashboard")},
}


class Refused(Exception):
    pass


def helm(*arguments, values=None, chart=CHART):
    command = [tools.prefix("local") / "bin/helm", *arguments, chart, "--namespace=home", "--values=-"]
    done = subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)
    if done.returncode:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


class Release:
    def __init__(self, values=None, *flags, chart=CHART):
        text = helm("template", "warmpool", *flags, values=values, chart=chart)
        self.objects = list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))

    def all(self, *kinds):
        return [item for item in self.objects if item["kind"] in kinds]

    def one(self, kind, name):
        (found,) = [item for item in self.all(kind) if item["metadata"]["name"] == name]
        return found

    def pod(self, program):
        return self.one("Deployment", f"warmpool-{program}")["spec"]["template"]

    def arguments(self, program):
        return self.pod(program)["spec"]["containers"][0]["args"]

    def settings(self, program):
        """As that program reads its command line."""
        command, *flags = self.arguments(program)
        return settings.load(PROGRAMS[command], command, flags, {})

    def cleanup(self):
        job = self.one("Job", "warmpool-cleanup")
        return cleanup.parse(job["spec"]["template"]["spec"]["containers"][0]["args"][1:])

    def may(self, verb, resource, name=None):
        """The namespaces in which the controller may do that. "" is the whole cluster."""
        return {
            role["metadata"].get("namespace", "")
            for role in self.all("Role", "ClusterRole")
            if role["metadata"]["labels"]["app.kubernetes.io/component"] == "controller"
            for rule in role["rules"]
            if verb in rule["verbs"]
            and resource in rule["resources"]
            and name in rule.get("resourceNames", [name])
        }


@functools.cache
def default():
    return Release()


@functools.cache
def everything():
    return Release(EVERYTHING)


def nested(path, value):
    return functools.reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value)


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_it_lints_and_two_renders_are_byte_identical(values):
    helm("lint", "--strict", values=values)
    assert helm("template", "warmpool", values=values) == helm("template", "warmpool", values=values)


def test_it_holds_no_key_and_no_ca_bundle():
    assert not default().all("Secret")
    (configuration,) = default().all("MutatingWebhookConfiguration")
    assert "caBundle" not in configuration["webhooks"][0]["clientConfig"]


def test_its_version_is_the_programs():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def closed_maps(schema, values, path=""):
    """Each map of values.yaml whose keys are fixed, with its part of the schema."""
    if "properties" in schema and values:
        yield path, schema, values
        for key, value in values.items():
            yield from closed_maps(schema["properties"].get(key, {}), value, f"{path}{key}.")


def test_the_schema_and_the_defaults_have_the_same_keys():
    for path, schema, values in closed_maps(SCHEMA, DEFAULTS):
        assert schema["properties"].keys() - {"global"} == values.keys(), path


@pytest.mark.parametrize("path", [f"{path}misspelt" for path, *_ in closed_maps(SCHEMA, DEFAULTS)])
def test_an_unknown_key_is_refused_by_name(path):
    with pytest.raises(Refused, match="misspelt"):
        Release(nested(path, 1))


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("fission.forwardUrl", "http://executor.fission", "generated signing Secret"),
        ("fission.forwardUrl", "executor.fission", "forwardUrl"),
        ("fission.serve", "selected", "needs fission.forwardUrl"),
        ("fission.serveNamespaces", ["other"], "other, which is not in namespaces"),
        ("signing.existingSecretNamespace", "fission", "needs signing.existingSecret"),
        ("namespaces", [], "namespaces is empty"),
        ("namespaces", ["Upper"], "namespaces"),
        ("fetcher.kind", "fission", "needs fetcher.image"),
        ("pools", {"minSize": 3, "maxSize": 2}, "minSize is above"),
        ("istio.revision", "canary", "need istio.enabled"),
        ("controller.idleTimeout", "0s", "idleTimeout"),
        ("controller.podLabels.svc", "executor", "Fission's own Service"),
        ("networkPolicy.callers", [{"podSelector": {"matchLabels": {"a": "b"}}}], "anyone can copy"),
        ("networkPolicy.scrapers", [{"podSelector": {}, "namespaceSelector": {}}], "anyone can copy"),
        ("webhook.port", 8080, "must differ"),
        ("webhook.certificate.source", "existing", "go together"),
        ("webhook.certificate.issuerRef.name", "mine", "needs webhook.certificate.source"),
        ("webhook.certificate", {"source": "certManager", "lifetime": "90d"}, "hours, not days"),
    ],
)
def test_values_that_cannot_work_are_refused_at_install(path, value, complaint):
    with pytest.raises(Refused, match=complaint):
        Release(nested(path, value))


def changed(config):
    return {
        field.name for field in dataclasses.fields(config) if getattr(config, field.name) != field.default
    }


def test_the_charts_defaults_are_the_programs_own():
    assert changed(default().settings("webhook")) == {
        *("metrics_port", "pod_spec_patch", "tls_cert", "tls_key", "controller_url")
    }
    assert changed(default().settings("controller")) == {
        *("metrics_port", "eviction_port", "pod_spec_patch", "namespaces", "fetcher_image", "pool_ingress"),
        *("auth_secret_name", "generate_auth_secret", "webhook_secret", "webhook_configuration"),
    }


def test_every_setting_that_suits_a_cluster_has_a_value():
    config = everything().settings("controller")
    reached = changed(config) | changed(
        Release({"allNamespaces": True, "tenancy": {"mode": "dynamic"}}).settings("controller")
    )
    assert {field.name for field in dataclasses.fields(config)} - reached == {
        *("namespace", "advertise_host", "pod_name"),  # from the downward API
        *("host", "port", "lease_name", "webhook_service"),  # fixed
        *("kubeconfig", "default_namespace", "auth_secret", "auth_secret_old"),  # for other ways to run
    }
    assert (config.fetcher_cpu_request, config.fetcher_memory_request) == ("0.5", "64000000")
    assert (config.max_loads, config.max_waiting, config.watched) == (0, 2000000, ("default", "123"))


def test_both_programs_expect_the_same_stamp():
    ours, theirs = everything().settings("controller"), everything().settings("webhook")
    assert ours.stamp({}) == theirs.stamp({}) != default().settings("webhook").stamp({})


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_patch_file_reaches_the_programs_unchanged(program, tmp_path):
    text = "\ufeff# {{ .Values }} é\r\nnodeSelector:\r\n  a: 'b'\r\n"
    (file := tmp_path / "patch.yaml").write_bytes(text.encode())
    pod = Release({}, f"--set-file=podSpecPatch={file}").pod(program)
    assert pod["metadata"]["annotations"]["warmpool/pod-spec-patch"] == text


@pytest.mark.parametrize("patch", [None, "", {"tolerations": [{"key": "no", "value": "1"}]}])
def test_a_patch_may_be_absent_or_written_as_values(patch, tmp_path):
    pod = Release({"podSpecPatch": patch}).pod("webhook")
    (file := tmp_path / "patch.yaml").write_text(pod["metadata"]["annotations"]["warmpool/pod-spec-patch"])
    assert patch_file.load(str(file)) == (patch or {})


def test_signing_is_on_with_a_generated_secret_unless_one_is_named():
    generated, named = default().settings("controller"), everything().settings("controller")
    assert (generated.auth_secret_name, generated.generate_auth_secret) == ("warmpool-auth", True)
    assert (named.auth_secret_name, named.generate_auth_secret) == ("key", False)
    assert "fission" in everything().may("watch", "secrets", "key")
    assert "fission" not in everything().may("watch", "secrets", "another")


def test_forwarding_needs_no_secret_with_signing_off():
    values = {"signing": {"enabled": False}, "fission": {"forwardUrl": "http://executor.fission"}}
    config = Release(values).settings("controller")
    assert config.forward_url and not config.auth_secret_name


def test_rights_stop_at_the_listed_namespaces():
    assert default().may("list", "secrets") == default().may("delete", "pods") == {"default"}
    assert everything().may("list", "secrets") == {"default", "123", "pools"}
    assert everything().may("delete", "pods") == {"123", "pools"}
    assert Release({"allNamespaces": True}).may("delete", "pods") == {""}


def test_rights_that_the_values_make_needless_are_not_granted():
    for verb, resource in (("create", "roles"), ("create", "serviceaccounts"), ("watch", "nodes")):
        assert default().may(verb, resource) and not everything().may(verb, resource)
    assert not default().may("patch", "mutatingwebhookconfigurations", "istio-sidecar-injector")
    assert not default().may("create", "pods")
    assert "*" not in json.dumps(everything().all("Role", "ClusterRole"))


def test_the_webhook_sees_only_new_pool_pods_and_has_no_token():
    (configuration,) = everything().all("MutatingWebhookConfiguration")
    (hook,) = configuration["webhooks"]
    assert configuration["metadata"]["name"] < "istio"
    assert hook["objectSelector"] == {"matchExpressions": [{"key": "warmpool/pool", "operator": "Exists"}]}
    assert hook["namespaceSelector"]["matchExpressions"][0]["values"] == ["pools", "123"]
    assert (hook["rules"][0]["operations"], hook["failurePolicy"]) == (["CREATE"], "Fail")
    assert everything().pod("webhook")["spec"]["automountServiceAccountToken"] is False


def test_the_controller_joins_the_mesh_and_the_webhook_never_does():
    labels = {program: everything().pod(program)["metadata"]["labels"] for program in PROGRAMS}
    assert labels["controller"]["istio.io/rev"] == "canary"
    assert labels["webhook"]["sidecar.istio.io/inject"] == "false"
    assert labels["webhook"]["istio.io/dataplane-mode"] == "none"


@pytest.mark.parametrize(
    ("certificate", "issuer"),
    [
        ({"source": "certManager"}, "warmpool-ca"),
        ({"source": "certManager", "issuerRef": {"name": "mine", "kind": "ClusterIssuer"}}, "mine"),
        ({"source": "existing", "secretName": "mine"}, None),
    ],
)
def test_a_certificate_from_elsewhere_is_mounted_and_published_but_never_written(certificate, issuer):
    release = Release({"webhook": {"certificate": certificate}})
    config = release.settings("controller")
    mounted = [volume["secret"] for volume in release.pod("webhook")["spec"]["volumes"] if "secret" in volume]
    assert mounted == [{"secretName": config.webhook_secret}]
    assert not config.issue_certificate and not release.may("patch", "secrets", config.webhook_secret)
    assert "home" in release.may("watch", "secrets", config.webhook_secret)
    assert bool(release.all("Issuer")) == (issuer == "warmpool-ca")
    if issuer:
        spec = release.one("Certificate", "warmpool-webhook")["spec"]
        assert (spec["secretName"], spec["issuerRef"]["name"]) == (config.webhook_secret, issuer)
        assert spec["dnsNames"] == ["warmpool-webhook.home.svc"]
    else:
        assert not release.all("Certificate")


def matches(selector, labels):
    """For the forms that the chart uses."""
    terms = selector.get("matchExpressions", ())
    listed = all(labels.get(term["key"]) in term["values"] for term in terms)
    return listed and selector.get("matchLabels", {}).items() <= labels.items()


def reaching(release, target, port):
    """Who may connect there. Each pod has a copy with the same labels in a team's namespace."""
    pods = {
        "controller": ("home", release.pod("controller")["metadata"]["labels"]),
        "test": ("home", release.one("Pod", "warmpool-test")["metadata"]["labels"]),
        "function beside us": ("home", {"app.kubernetes.io/name": "warmpool"}),
        "router": ("fission", {"svc": "router", "application": "fission-router"}),
        "executor": ("fission", {"svc": "executor"}),
        "prometheus": ("monitoring", {}),
    }
    pods |= {f"copy of {name}": ("default", labels) for name, (_, labels) in pods.items()}
    if target == "pool":
        rules = release.settings("controller").pool_ingress
    else:
        home, labels = pods[target]
        rules = [
            rule
            for policy in release.all("NetworkPolicy")
            if policy["metadata"]["namespace"] == home and matches(policy["spec"]["podSelector"], labels)
            for rule in policy["spec"]["ingress"]
        ]
    assert rules and all(
        rule.get("from") or rule["ports"] == [{"port": 8889}] for rule in rules
    )  # or everyone may
    return {
        name
        for name, (namespace, labels) in pods.items()
        for rule in rules
        for peer in rule.get("from", ())
        if {"port": port} in rule["ports"]
        and matches(peer["namespaceSelector"], {"kubernetes.io/metadata.name": namespace})
        and matches(peer.get("podSelector", {}), labels)
    }


def test_by_default_network_policies_let_in_only_the_router_the_controllers_and_prometheus():
    assert reaching(default(), "controller", 8888) == {"controller", "test", "router"}
    assert reaching(default(), "controller", 8080) == {"prometheus"}
    assert reaching(default(), "pool", 8888) == {"controller", "router"}
    assert reaching(default(), "pool", 8000) == reaching(everything(), "executor", 8888) == {"controller"}


def test_an_empty_list_of_peers_admits_nobody():
    release = Release({"networkPolicy": {"callers": [], "scrapers": []}})
    assert reaching(release, "pool", 8888) == {"controller"}
    assert not reaching(release, "controller", 8080)


def test_with_policies_off_the_controller_can_only_remove_its_own():
    release = Release({"networkPolicy": {"enabled": False}})
    assert not release.all("NetworkPolicy") and not release.settings("controller").pool_ingress
    assert release.may("delete", "networkpolicies", "warmpool-pools") == {"default"}
    assert not release.may("create", "networkpolicies")
    assert not default().may("delete", "networkpolicies", "another")


def test_the_uninstall_hook_runs_a_valid_command():
    options = everything().cleanup()
    assert (options.namespace, options.pool_namespaces) == ("home", ("default", "123", "pools"))
    kept = Release({"allNamespaces": True, "uninstall": {"keepPods": True}}).cleanup()
    assert kept.all_namespaces and kept.keep_pods and not options.keep_pods
    assert not Release({"uninstall": {"cleanup": False}}).all("Job")


def test_monitoring_objects_are_optional_and_carry_their_files():
    assert not default().all("ServiceMonitor", "PrometheusRule", "ConfigMap")
    rules = everything().one("PrometheusRule", "warmpool")["spec"]
    assert rules == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    dashboard = everything().one("ConfigMap", "warmpool-dashboard")["data"]["warmpool.json"]
    assert dashboard == (CHART / "files/dashboard.json").read_text()
    assert "prometheus.io/scrape" in default().pod("webhook")["metadata"]["annotations"]
    assert "prometheus.io/scrape" not in everything().pod("webhook")["metadata"]["annotations"]


def test_a_render_without_a_cluster_has_no_crds_to_overwrite_fissions():
    assert not Release({}, "--include-crds").all("CustomResourceDefinition")


def test_a_standby_and_helm_test_find_the_controllers_under_the_name_that_sidecars_know():
    (port,) = default().one("Service", relay.PEERS)["spec"]["ports"]
    assert port == {"name": "http", "port": default().settings("controller").port}
    tags = everything().one("Pod", "warmpool-test")["metadata"]["labels"]
    assert (tags["sidecar.istio.io/inject"], tags["istio.io/rev"]) == ("true", "canary")


def test_the_operators_proxy_settings_are_merged_with_ours_and_metrics_can_be_scraped():
    config, ports = "proxy.istio.io/config", "traffic.sidecar.istio.io/excludeInboundPorts"
    given = {config: "concurrency: 1\nterminationDrainDuration: 9s", ports: "9000"}
    release = Release(EVERYTHING | {"controller": {"podAnnotations": given}})
    notes = release.pod("controller")["metadata"]["annotations"]
    assert json.loads(notes[config]) == yaml.safe_load(given[config]) | {
        "holdApplicationUntilProxyStarts": True
    }
    assert notes[ports] == "9000,8080,8889"
    assert reaching(release, "controller", 15020) == reaching(release, "pool", 15020) == {"prometheus"}


def test_aks_and_the_cluster_autoscaler_get_their_annotations():
    (configuration,) = default().all("MutatingWebhookConfiguration")
    assert configuration["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true"}
    pod = default().pod("controller")
    local = [volume["name"] for volume in pod["spec"]["volumes"] if "emptyDir" in volume]
    notes = pod["metadata"]["annotations"]
    assert notes["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"].split(",") == local


def test_a_webhook_on_the_hosts_network_has_its_own_ports_and_rolls_without_a_spare_node():
    spec, config = everything().pod("webhook")["spec"], everything().settings("webhook")
    assert spec["hostNetwork"] and "hostNetwork" not in default().pod("webhook")["spec"]
    ports = [port["containerPort"] for port in spec["containers"][0]["ports"]]
    assert ports == [config.port, config.metrics_port] == [10250, 10251]
    policy = everything().one("NetworkPolicy", "warmpool-webhook")["spec"]
    assert policy["ingress"] == [{"ports": [{"port": port} for port in ports]}]
    assert (
        everything().one("Deployment", "warmpool-webhook")["spec"]["strategy"]["rollingUpdate"]["maxSurge"]
        == 0
    )


def test_pool_pods_can_do_without_a_seccomp_profile():
    raw = manifests.environment("python", "default", "image")
    for release, has_one in ((default(), True), (everything(), False)):
        pod = template.pod_template(Environment.parse(raw), release.settings("controller"))
        assert ("seccompProfile" in json.dumps(pod)) == has_one


def test_the_controllers_service_also_has_the_containers_own_port():
    ports = default().one("Service", "warmpool")["spec"]["ports"]
    assert [port["port"] for port in ports if port["targetPort"] == "http"] == [80, 8888]


def test_durations_are_written_as_cert_manager_stores_them():
    assert [item["spec"]["duration"] for item in everything().all("Certificate")] == ["87600h0m0s", "49h0m0s"]


@pytest.mark.parametrize("release", ["1a9cfd3", "688b99a"])
def test_it_renders_with_only_the_values_of_an_earlier_release(release, tmp_path):
    """As `helm upgrade --reuse-values` has them."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    stored = subprocess.check_output(["git", "show", f"{release}:charts/warmpool/values.yaml"], cwd=ROOT)
    (chart / "values.yaml").write_bytes(stored)
    assert not Release(chart=chart).settings("controller").pool_ingress  # their default stays
    values = {"istio": {"enabled": True}, "networkPolicy": {"enabled": True}}
    values["fetcher"] = yaml.safe_load(stored)["fetcher"]  # these two have other defaults now
    values["pools"] = {"stagingBudget": "256Mi"}
    old, new = Release(values, chart=chart), Release(values)
    for program in PROGRAMS:
        assert old.settings(program) == new.settings(program)
    assert old.all("NetworkPolicy", "Service") == new.all("NetworkPolicy", "Service")


@pytest.mark.parametrize("page", ["installing", "admission", "capacity", "operations"])
def test_the_values_that_the_guide_names_exist(page):
    text = (ROOT / f"docs/{page}.md").read_text()
    paths = re.findall(r"--set(?:-file|-json)? '?([\w.]+)=", text)
    paths += re.findall(rf"`((?:{'|'.join(DEFAULTS)})\.[\w.]+)[`=]", text)
    assert paths
    for path in paths:
        functools.reduce(dict.__getitem__, path.split("."), DEFAULTS)
