"""The kinds of object that warmpool uses, and their paths."""

from dataclasses import dataclass
from urllib.parse import quote


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        """Without a namespace: a cluster-wide kind, or a list across all namespaces."""
        root = "/apis" if "/" in self.api_version else "/api"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        item = f"/{quote(name, safe='')}" if name else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}{item}"


CONFIG_MAPS = Resource("v1", "configmaps")
EVENTS = Resource("v1", "events")
NAMESPACES = Resource("v1", "namespaces")
NODES = Resource("v1", "nodes")
PODS = Resource("v1", "pods")
SECRETS = Resource("v1", "secrets")
SERVICES = Resource("v1", "services")
SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts")
DEPLOYMENTS = Resource("apps/v1", "deployments")
REPLICA_SETS = Resource("apps/v1", "replicasets")
LEASES = Resource("coordination.k8s.io/v1", "leases")
NETWORK_POLICIES = Resource("networking.k8s.io/v1", "networkpolicies")
DISRUPTION_BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
POD_METRICS = Resource("metrics.k8s.io/v1beta1", "pods")
ROLES = Resource("rbac.authorization.k8s.io/v1", "roles")
ROLE_BINDINGS = Resource("rbac.authorization.k8s.io/v1", "rolebindings")
WEBHOOK_CONFIGURATIONS = Resource("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")
EVICTION_CONFIGURATIONS = Resource("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")
ENVIRONMENTS = Resource("fission.io/v1", "environments")
FUNCTIONS = Resource("fission.io/v1", "functions")
FUNCTION_ALIASES = Resource("fission.io/v1", "functionaliases")
FUNCTION_VERSIONS = Resource("fission.io/v1", "functionversions")
TENANTS = Resource("fission.io/v1", "fissiontenants")
PACKAGES = Resource("fission.io/v1", "packages")
TIME_TRIGGERS = Resource("fission.io/v1", "timetriggers")
