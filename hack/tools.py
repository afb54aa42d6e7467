"""Installs pinned programs under .tools/: from conda-forge, with no conda tool, and one from its Go module.

`python -m hack.tools GROUP...` prints the prefix; the programs are in its bin/.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from hack import ROOT
from shared.errors import UserError

KUBERNETES = os.environ.get("TEST_KUBERNETES", "1.34.3")
MINOR = int(KUBERNETES.split(".")[1])
GROUPS = {
    "local": (
        "etcd==3.4.16",
        f"kubernetes-server=={KUBERNETES}",
        f"kubernetes-client=={KUBERNETES}",
        "kubernetes-helm==4.2.0",
    ),
    "node": (f"kubernetes-node=={KUBERNETES}", "cni-plugins==1.3.0", "runc==1.4.1", "coredns==1.8.4"),
    "go": ("go-nocgo==1.26.3",),
}
ENFORCER_VERSION = "v0.8.0"
TOOLS = ROOT / ".tools"
INSTALL_TIMEOUT, COMPILE_TIMEOUT = 900, 2400  # CI compiles at low priority, beside the tests


def prefix(*groups: str) -> Path:
    """A folder that holds the programs of all these groups. Safe to call from several processes at once."""
    if not groups or not set(groups) <= set(GROUPS):
        raise UserError(f"the groups of programs are {', '.join(GROUPS)}, not {list(groups)}")
    names = sorted(set(groups))
    specs = [spec for name in names for spec in GROUPS[name]]
    target = TOOLS / "-".join([*names, KUBERNETES] if "local" in names or "node" in names else names)
    receipt = target / "installed.txt"

    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{target.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not receipt.exists() or receipt.read_text().split() != specs:
            print(f"Installing from conda-forge: {', '.join(specs)}", file=sys.stderr, flush=True)
            # In a process of its own, the installer needs no event loop of ours and leaves us no threads.
            code = "import sys, hack.tools; hack.tools._install(*sys.argv[1:])"
            command = [sys.executable, "-c", code, str(target), *specs]
            if subprocess.run(command, cwd=ROOT, stdout=2, timeout=INSTALL_TIMEOUT).returncode:
                raise UserError("could not install the programs from conda-forge")
            receipt.write_text("\n".join(specs))
    return target


def enforcer() -> Path:
    """kube-network-policies, which makes a node obey NetworkPolicies. It is compiled on first use."""
    folder = TOOLS / f"kube-network-policies-{ENFORCER_VERSION}"
    program = folder / "kube-network-policies"
    if not program.exists():
        go = prefix("go") / "bin/go"
        print(f"Compiling {folder.name}, which takes a few minutes", file=sys.stderr, flush=True)
        quickly = "-gcflags=all=-N -l -dwarf=false"
        command = [str(go), "install", quickly, f"sigs.k8s.io/kube-network-policies/cmd@{ENFORCER_VERSION}"]
        with tempfile.TemporaryDirectory(dir=TOOLS) as scratch:
            variables = os.environ | {"GOBIN": scratch, "GOROOT": "", "CGO_ENABLED": "0"}
            if subprocess.run(command, env=variables, stdout=2, timeout=COMPILE_TIMEOUT).returncode:
                raise UserError(f"could not compile {folder.name}")
            folder.mkdir(exist_ok=True)
            Path(scratch, "cmd").replace(program)
    return program


def _install(target: str, *specs: str) -> None:
    import rattler

    async def install() -> None:
        gateway = rattler.Gateway(show_progress=True)
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=machine)
        megabytes = sum(record.size or 0 for record in records) // 2**20
        print(f"  {len(records)} packages, {megabytes} MB unless cached", flush=True)
        await rattler.install(records, target)

    try:
        asyncio.run(install())
    except Exception as error:
        print(f"  {error}", flush=True)
        os._exit(1)
    os._exit(0)  # its native threads may outlive the interpreter's orderly end


if __name__ == "__main__":
    try:
        print(prefix(*sys.argv[1:]))
    except UserError as failure:
        sys.exit(str(failure))
