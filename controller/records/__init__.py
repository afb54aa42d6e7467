"""Small typed records, made from raw Kubernetes JSON at the edge."""

from controller.records.cluster import Deployment, Lease, Service, SocketEvent, Source
from controller.records.fission import Environment, Function, Package
from controller.records.meta import Key, Obstacle
from controller.records.pod import Loaded, Pod

__all__ = [
    "Deployment",
    "Environment",
    "Function",
    "Key",
    "Lease",
    "Loaded",
    "Obstacle",
    "Package",
    "Pod",
    "Service",
    "SocketEvent",
    "Source",
]
