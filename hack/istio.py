"""Runs Istio on a real node, from programs that were built or downloaded elsewhere.

    Istio.find().install(node)

| Variable      | Names                                                                  |
|---------------|------------------------------------------------------------------------|
| ISTIO_BIN_DIR | A folder with static `pilot-discovery` and `pilot-agent`               |
| ISTIO_SOURCE  | The source of that release, for its charts and its bootstrap template  |
| ENVOY_BIN     | An upstream `envoy` that runs on this machine                          |
"""

import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hack.node import base_image
from hack.node.cluster import Node
from shared.errors import UserError

NAMESPACE = "istio-system"
HUB, TAG = "localhost/istio", "test"
BOOTSTRAP = "tools/packaging/common/envoy_bootstrap.json"
CHARTS = {"base": "manifests/charts/base", "istiod": "manifests/charts/istio-control/istio-discovery"}
NO_CLOUD = {"CLOUD_PLATFORM": "none"}  # or the agent probes the clouds' metadata addresses

_SMALL = {"requests": {"cpu": "10m", "memory": "32Mi"}}
# An upstream Envoy lacks Istio's own filters, so all that needs them is off.
VALUES = {
    "global": {"hub": HUB, "tag": TAG, "imagePullPolicy": "Never", "proxy": {"resources": _SMALL}},
    "autoscaleEnabled": False,
    "resources": _SMALL,
    "env": {"PILOT_ENABLE_METADATA_EXCHANGE": "false", "PILOT_ENABLE_ALPN_FILTER": "false", **NO_CLOUD},
    "telemetry": {"enabled": False},
    "meshConfig": {
        "accessLogFile": "/dev/stdout",
        "defaultProviders": {"metrics": []},
        "defaultConfig": {"proxyMetadata": NO_CLOUD, "concurrency": 1},
    },
}


@dataclass(frozen=True)
class Istio:
    programs: Path
    source: Path
    envoy: Path

    @classmethod
    def find(cls) -> Self:
        """Raises a UserError that says what is missing."""
        variables = ("ISTIO_BIN_DIR", "ISTIO_SOURCE", "ENVOY_BIN")
        if unset := [name for name in variables if not os.environ.get(name)]:
            raise UserError(f"Istio's own programs are needed: set {', '.join(unset)}")
        programs, source, envoy = (Path(os.environ[name]).resolve() for name in variables)
        needed = {programs / name: "ISTIO_BIN_DIR" for name in ("pilot-discovery", "pilot-agent")}
        for file, variable in (needed | {source / BOOTSTRAP: "ISTIO_SOURCE", envoy: "ENVOY_BIN"}).items():
            if not file.is_file():
                raise UserError(f"there is no {file}: check {variable}")
        return cls(programs, source, envoy)

    def install(self, node: Node) -> None:
        """Returns once istiod is ready."""
        for image, program in (("pilot", "pilot-discovery"), ("proxyv2", "pilot-agent")):
            with tempfile.TemporaryDirectory() as scratch:
                root = Path(scratch)
                base_image.add_busybox(root)
                (root / "usr/local/bin").mkdir(parents=True)
                shutil.copy(self.programs / program, root / "usr/local/bin")
                if image == "proxyv2":
                    self._add_proxy(root)
                entrypoint = [f"/usr/local/bin/{program}"]
                node.load_folder(f"{HUB}/{image}:{TAG}", root, entrypoint, user="1337", env=NO_CLOUD)
        for name, chart in CHARTS.items():
            command = f"helm upgrade --install --create-namespace --wait --namespace={NAMESPACE} --values=-"
            values = json.dumps(VALUES if name == "istiod" else {})
            node.run(*command.split(), name, self.source / chart, stdin=values)

    def _add_proxy(self, root: Path) -> None:
        """Envoy, and this machine's iptables with its modules."""
        programs, iptables = root / "usr/local/bin", Path(shutil.which("iptables") or "iptables").resolve()
        shutil.copy(self.envoy, programs / "envoy")
        shutil.copy(iptables, programs)
        for family in ("iptables", "ip6tables"):
            for tool in ("", "-save", "-restore"):
                (programs / f"{family}{tool}").symlink_to(iptables.name)
        modules = next(Path("/usr/lib").glob("*/xtables"))
        shutil.copytree(modules, root / modules.relative_to("/"))
        files = {path: path for path in base_image.libraries([self.envoy, iptables])}
        files[Path("/var/lib/istio/envoy/envoy_bootstrap_tmpl.json")] = self.source / BOOTSTRAP
        for target, source in files.items():
            (root / target.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / target.relative_to("/"))
        (root / "run").mkdir()
