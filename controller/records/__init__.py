"""Small typed records, made from raw Kubernetes JSON at the edge."""

# ruff: noqa: F401 (this package offers what it imports)

from controller.records.cluster import (
    ContentDigest,
    Deployment,
    LeaderLease,
    NetworkPolicy,
    Node,
    ReplicaSets,
    Service,
    SocketEvent,
)
from controller.records.environment import Environment
from controller.records.function import Function
from controller.records.loaded import Loaded
from controller.records.meta import Key
from controller.records.mounts import Mount
from controller.records.package import Package
from controller.records.pod import Pod
from controller.records.provisioning import TimeTrigger
from controller.records.readiness import Readiness
from controller.records.versions import Alias, FunctionVersion
