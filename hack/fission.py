"""Runs a release of Fission on a real node, from programs that were built or downloaded elsewhere.

    fission = Fission(node, Release.find())
    fission.load()
    fission.install(executor_url="http://warmpool.warmpool")

| Variable         | Names                                                                     |
|------------------|---------------------------------------------------------------------------|
| FISSION_BIN_DIR  | A folder with static `fission-bundle`, `fetcher` and `fission-cli`        |
| FISSION_CRDS     | The folder of its CRDs: `crds/v1` of its source                           |
| FISSION_CHART    | Its chart's folder, if not `charts/fission-all` of that same source       |
| FISSION_RUNTIMES | A folder of images: `python.tar`, `nodejs.tar` and `python-builder.tar`   |
"""

import json
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from hack.node import base_image
from hack.node.cluster import Node
from shared.errors import UserError

NAMESPACE = "fission"
EXECUTOR_URL = f"http://executor.{NAMESPACE}"

# The chart's defaults otherwise, less what needs a network, a volume, a load balancer or another image.
VALUES = {
    "repository": "docker.io",
    "routerServiceType": "ClusterIP",
    "router": {"replicas": 1},  # as up to v1.27. Two routers count a pod's requests apart.
    "analytics": False,
    "persistence": {"enabled": False},
    "preUpgradeChecks": {"enabled": False},
    "crds": {"mode": "none"},  # `load` applies them; after v1.27 the chart would
    "mqt_keda": {"enabled": False},
}


@dataclass(frozen=True)
class Release:
    programs: Path
    crds: Path
    chart: Path
    tag: str  # such as v1.27.0

    @classmethod
    def find(cls) -> Self:
        """Raises a UserError that says what is missing."""
        if unset := [name for name in ("FISSION_BIN_DIR", "FISSION_CRDS") if not os.environ.get(name)]:
            raise UserError(f"Fission's own programs are needed: set {' and '.join(unset)}")
        programs, crds = Path(os.environ["FISSION_BIN_DIR"]), Path(os.environ["FISSION_CRDS"])
        chart = Path(os.environ.get("FISSION_CHART") or crds / "../../charts/fission-all")
        needed = {programs / name: "FISSION_BIN_DIR" for name in ("fission-bundle", "fetcher", "fission-cli")}
        needed |= {crds / "kustomization.yaml": "FISSION_CRDS", chart / "Chart.yaml": "FISSION_CHART"}
        for file, variable in needed.items():
            if not file.is_file():
                raise UserError(f"there is no {file}: check {variable}")
        tag = yaml.safe_load((chart / "Chart.yaml").read_text())["appVersion"]
        return cls(programs.resolve(), crds.resolve(), chart.resolve(), tag)

    @property
    def minor(self) -> int:
        return int(self.tag.split(".")[1])

    def has_kind(self, plural: str) -> bool:
        """Its main branch still bears the last release's tag, so this is how to tell it apart."""
        return (self.crds / f"fission.io_{plural}.yaml").is_file()

    def image(self, program: str) -> str:
        return f"fission/{program}:{self.tag}"


def runtime_archives() -> dict[str, Path]:
    """By runtime. Raises a UserError that says what is missing."""
    return {name: _archive(name) for name in ("python", "nodejs")}


def builder_archive() -> Path:
    """Of its builder for Python. Raises a UserError that says what is missing."""
    return _archive("python-builder")


def _archive(name: str) -> Path:
    if not (folder := os.environ.get("FISSION_RUNTIMES")):
        raise UserError("Fission's runtimes are needed: set FISSION_RUNTIMES")
    if not (archive := Path(folder, f"{name}.tar").resolve()).is_file():
        raise UserError(f"there is no {archive}: check FISSION_RUNTIMES")
    return archive


def load_runtimes(node: Node) -> dict[str, str]:
    """Gives the node their images, and returns the name of each."""
    return {runtime: load_image(node, archive) for runtime, archive in runtime_archives().items()}


def load_image(node: Node, archive: Path) -> str:
    """Returns its name."""
    node.load(archive)
    with tarfile.open(archive) as tar:
        manifest = tar.extractfile("manifest.json")
        assert manifest
        return str(json.load(manifest)[0]["RepoTags"][0])


class Fission:
    def __init__(self, node: Node, release: Release) -> None:
        self._node = node
        self.release = release

    def load(self) -> None:
        """Gives the node its two images and its CRDs. Call it before warmpool's chart adds minimal ones."""
        for program in ("fission-bundle", "fetcher"):
            with tempfile.TemporaryDirectory() as scratch:
                root = Path(scratch)
                base_image.add_busybox(root)  # older releases' preStop hooks run /bin/sleep
                (root / "tmp").mkdir()
                (root / "tmp").chmod(0o1777)
                shutil.copy(self.release.programs / program, root)
                self._node.load_folder(self.release.image(program), root, [f"/{program}"])
        self._node.run("kubectl", "apply", "--server-side", "--force-conflicts", "-k", self.release.crds)

    def install(self, values: Mapping[str, object] = {}, *, executor_url: str = EXECUTOR_URL) -> None:
        """Installs or upgrades the release `fission`, and waits for it. Its router calls `executor_url`."""
        with tempfile.TemporaryDirectory() as scratch:
            chart = shutil.copytree(self.release.chart, Path(scratch, "chart"))
            router = chart / "templates/router/deployment.yaml"
            if executor_url != EXECUTOR_URL:
                router.write_text(re.sub(r'http://executor\.\{\{[^"]*', executor_url, router.read_text()))
            command = "helm upgrade --install --create-namespace --reset-values --wait --timeout=280s"
            arguments = ["fission", str(chart), f"--namespace={NAMESPACE}", "--values=-"]
            self._node.run(*command.split(), *arguments, stdin=json.dumps({**VALUES, **values}))

    def restart(self, *deployments: str) -> None:
        self._node.run(
            "kubectl", f"--namespace={NAMESPACE}", "rollout", "restart", "deployment", *deployments
        )
        for name in deployments:
            self._node.run("kubectl", f"--namespace={NAMESPACE}", "rollout", "status", f"deployment/{name}")

    def cli(self, *arguments: str | Path, env: Mapping[str, str] = {}) -> str:
        variables = [f"{name}={value}" for name, value in {"FISSION_NAMESPACE": NAMESPACE, **env}.items()]
        return self._node.run("env", *variables, self.release.programs / "fission-cli", *arguments)
