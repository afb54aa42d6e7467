"""Assembles a stand-in for the official Python image from this machine's own Python, with no registry."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from shared.errors import UserError

WHEELS = "/wheels"  # where builds on this base find their packages, in place of the network
_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_UNNEEDED = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "dist-packages", "test", "tests", "idlelib", "lib2to3", "tkinter"),
    *("turtledemo", "ensurepip", "config-3*", "_tkinter*", "EXTERNALLY-MANAGED", "sitecustomize.py"),
)
# What a manylinux wheel may expect of the system, beside what Python itself links to.
_FOR_WHEELS = r"lib(stdc\+\+|gcc_s|pthread|dl|rt|util|m|z)\.so\.\d+"


def add_busybox(root: Path) -> None:
    (root / "bin").mkdir(parents=True, exist_ok=True)
    busybox = Path(shutil.copy(shutil.which("busybox") or "busybox", root / "bin"))
    if libraries([busybox]):
        raise UserError("busybox must be a static one; on Debian: apt-get install busybox-static")
    for applet in set(_output(busybox, "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")


def assemble(root: Path, wheels: Path) -> None:
    add_busybox(root)
    for name in ("etc", "tmp", "usr/bin", "usr/local/bin"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "usr/bin/env").symlink_to("/bin/busybox")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    (root / "etc/pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {WHEELS}\n")

    interpreter, stdlib = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    library = root / "usr/local/lib" / _PYTHON
    shutil.copy(interpreter, root / "usr/local/bin" / _PYTHON)
    for alias in ("python", "python3"):
        (root / "usr/local/bin" / alias).symlink_to(_PYTHON)
    shutil.copytree(stdlib, library, ignore=_UNNEEDED, ignore_dangling_symlinks=True)
    shutil.unpack_archive(max(wheels.glob("pip-*.whl")), library / "site-packages", "zip")
    (library / "dist-packages").symlink_to("site-packages")  # Debian's name for it
    _output(sys.executable, "-m", "compileall", "-q", "-j0", "--invalidation-mode=unchecked-hash", library)

    modules = [stdlib / path.relative_to(library) for path in library.glob("lib-dynload/*.so")]
    linked = libraries([interpreter, *modules])
    system = next(path.parent for path in linked if path.name.startswith("libc.so"))
    linked |= {path for path in system.iterdir() if re.fullmatch(_FOR_WHEELS, path.name)}
    for path in linked:  # all but the loader go where it looks by default
        target = root / (path if path.name.startswith("ld-") else system / path.name).relative_to("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)


def libraries(programs: list[Path]) -> set[Path]:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, timeout=60).stdout
    return {Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", listing)}


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout
