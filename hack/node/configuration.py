"""The files and command lines of a node's programs."""

import json
import resource
import secrets
from pathlib import Path

from hack.local import keys
from hack.node import cgroups

NAME = "node"
ADDRESS = "10.240.0.1"
POD_RANGE, SERVICE_RANGE = "10.244.0.0/22", "10.96.0.0/16"
CERTIFICATE, KEY = "tls/apiserver.crt", "tls/apiserver.key"  # the API server makes them, in this order
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"  # in the node's own /run
PAUSE_IMAGE = "localhost/pause:1"
QUEUE = 100  # of packets that wait for the verdict of the NetworkPolicies

_KUBECONFIG = "--kubeconfig=kubeconfig"
_ALONE = f"{_KUBECONFIG} --leader-elect=false --secure-port=0"

# Paths are relative to the node's folder.
CONTAINERD = "containerd --config=containerd.toml"
BEFORE_API = [
    "etcd --data-dir=etcd",
    CONTAINERD,
    f"kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address={ADDRESS}"
    " --cert-dir=tls --token-auth-file=tokens.csv"
    f" --authorization-mode=RBAC --service-cluster-ip-range={SERVICE_RANGE}"
    " --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key"
    " --service-account-issuer=https://kubernetes.default.svc --kubelet-preferred-address-types=InternalIP",
]
AFTER_API = [
    f"kube-controller-manager {_ALONE} --service-account-private-key-file=accounts.key"
    f" --root-ca-file={CERTIFICATE} --flex-volume-plugin-dir=/run/flex",
    f"kube-scheduler {_ALONE}",
    "coredns -conf Corefile",
]
# The enforcer's own rules need CONFIG_NFT_QUEUE, which some kernels lack. It judges whatever is queued.
ASK_THE_ENFORCER = f"iptables -I FORWARD -m conntrack --ctstate NEW -j NFQUEUE --queue-num {QUEUE}"


def on_every_node(address: str) -> list[str]:
    return [
        f"kubelet {_KUBECONFIG} --config=kubelet.json --node-ip={address} --volume-plugin-dir=/run/flex",
        # The zeros keep kube-proxy from changing settings of the whole machine.
        f"kube-proxy {_KUBECONFIG} --oom-score-adj=0 --conntrack-max-per-core=0"
        " --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0",
        f"kube-network-policies --nfqueue-id={QUEUE} --disable-nri --netfilter-bug-1766-fix=false",
    ]


def write_worker(folder: Path, pod_range: str) -> None:
    """Its folder is in the first node's."""
    (folder / "cni").mkdir(parents=True, exist_ok=True)
    (folder / "cni/10-node.conflist").write_text(json.dumps(_network(pod_range)))
    for name in ("kubeconfig", "kubelet.json", "containerd.toml"):
        (folder / name).write_text(
            (folder.parent / name).read_text().replace(f'"{folder.parent}/', f'"{folder}/')
        )


def write(folder: Path, programs: Path) -> None:
    keys.write_key(folder / "accounts.key")
    files = {
        "tokens.csv": f"{secrets.token_hex(16)},admin,admin,system:masters\n",
        "kubelet.json": json.dumps(_kubelet()),
        "cni/10-node.conflist": json.dumps(_network(POD_RANGE)),
        "containerd.toml": _containerd(folder, programs),
        "Corefile": f"cluster.local:53 {{\n bind {ADDRESS}\n kubernetes cluster.local {{\n"
        "  kubeconfig kubeconfig local\n }\n}\n",
    }
    (folder / "cni").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)


def _credentials(folder: Path) -> tuple[str, str]:
    return (folder / CERTIFICATE).read_text(), (folder / "tokens.csv").read_text().partition(",")[0]


def write_kubeconfig(folder: Path) -> None:
    keys.write_kubeconfig(folder / "kubeconfig", f"https://{ADDRESS}:6443", *_credentials(folder))


def write_service_account(folder: Path) -> None:
    """The enforcer reads no kubeconfig, only what a pod has. This is in the node's own /run."""
    authority, token = _credentials(folder)
    (account := Path("/run/secrets/kubernetes.io/serviceaccount")).mkdir(parents=True)
    (account / "token").write_text(token)
    (account / "ca.crt").write_text(authority)


def _kubelet() -> object:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{cgroups.PODS}",
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "maxPods": 250,
        "syncFrequency": "10s",  # how soon a changed Secret reaches a pod; a minute by default
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        # The disk is the host's, and however full it is, an image cannot be pulled again.
        "imageGCHighThresholdPercent": 100,
        "imageGCLowThresholdPercent": 99,
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "0%", "imagefs.available": "0%"},
    }


def _network(pod_range: str) -> object:
    """Routed, not bridged, so that Services need no br_netfilter in the kernel."""
    addresses = {"type": "host-local", "subnet": pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
    return {"cniVersion": "1.0.0", "name": NAME, "plugins": [{"type": "ptp", "ipam": addresses}]}


def _containerd(folder: Path, programs: Path) -> str:
    return f"""
        version = 2
        root = {json.dumps(str(folder / "containerd"))}
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        disable_hugetlb_controller = true
        disable_apparmor = true
        [plugins."io.containerd.grpc.v1.cri".cni]
        bin_dir = {json.dumps(str(programs / "lib/cni"))}
        conf_dir = {json.dumps(str(folder / "cni"))}
    """
