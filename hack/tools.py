"""Installs pinned conda-forge programs under .tools/, with no conda tool.

`python -m hack.tools GROUP...` prints the prefix; the programs are in its bin/.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
from pathlib import Path

from hack import ROOT
from shared.errors import UserError

KUBERNETES = "1.34.3"
GROUPS = {
    "local": (
        "etcd==3.4.16",
        f"kubernetes-server=={KUBERNETES}",
        f"kubernetes-client=={KUBERNETES}",
        "kubernetes-helm==4.2.0",
    ),
    "node": (f"kubernetes-node=={KUBERNETES}", "cni-plugins==1.3.0", "runc==1.4.1", "coredns==1.8.4"),
}
TOOLS = ROOT / ".tools"
INSTALL_TIMEOUT = 900


def prefix(*groups: str) -> Path:
    """A folder that holds the programs of all these groups. Safe to call from several processes at once."""
    if not groups or not set(groups) <= set(GROUPS):
        raise UserError(f"the groups of programs are {', '.join(GROUPS)}, not {list(groups)}")
    names = sorted(set(groups))
    specs = [spec for name in names for spec in GROUPS[name]]
    target = TOOLS / "-".join(names)
    receipt = target / "installed.txt"

    TOOLS.mkdir(exist_ok=True)
    with target.with_suffix(".lock").open("w") as lock:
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
