"""Image archives for a node: Dockerfiles built with buildah, and folders packed as they are.

Builds are cached under .tools/images. They use a base assembled from this machine's Python, unless
WARMPOOL_BASE_IMAGE names one to pull. Only the first one after a change of requirements needs a network.
"""

import fcntl
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from hack import ROOT, tools
from hack.node import base_image
from shared.errors import UserError
from warmpool import __version__

WARMPOOL = f"warmpool:{__version__}"  # the chart's default
RUNTIME = "warmpool-python:latest"  # the one that the examples name

CACHE = tools.TOOLS / "images"
BUILD_TIMEOUT = 900
REQUIREMENTS = ("requirements.txt", "requirements-build.txt")
PACKAGES = ("controller", "fetcher", "shared", "warmpool", "webhook")
SOURCES = ("Dockerfile", ".dockerignore", "README.md", "pyproject.toml", *REQUIREMENTS, *PACKAGES)


def ours() -> list[Path]:
    """The archives of WARMPOOL and RUNTIME, built from the work tree."""
    sources = [ROOT / name for name in SOURCES]
    return [build(WARMPOOL, ROOT, sources), build(RUNTIME, ROOT / "examples/runtime")]


def build(name: str, context: Path, sources: Iterable[Path] = ()) -> Path:
    """Builds a Dockerfile that takes the argument BASE, unless `sources` (or all of it) are unchanged."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wheels = CACHE / "wheels"
        wheels.mkdir(exist_ok=True)
        base = os.environ.get("WARMPOOL_BASE_IMAGE") or _local_base(wheels)
        stem = name.replace("/", "_").replace(":", "_")
        archive = CACHE / f"{stem}@{_digest(list(sources) or [context], base)}.tar"
        if not archive.exists():
            print(f"Building {name}", file=sys.stderr, flush=True)
            options = ["--layers", f"--build-arg=BASE={base}", f"--volume={wheels}:{base_image.WHEELS}:ro"]
            _buildah("bud", "--isolation=chroot", "--format=docker", *options, f"--tag={name}", str(context))
            partial = CACHE / "partial.tar"
            partial.unlink(missing_ok=True)
            _buildah("push", f"localhost/{name}", f"docker-archive:{partial}:{name}")
            _buildah("rm", "--all")  # what a failed build left
            _buildah("rmi", "--prune")
            # The one before stays, for whoever was given it a moment ago.
            for stale in sorted(CACHE.glob(f"{stem}@*.tar"), key=os.path.getmtime)[:-1]:
                stale.unlink()
            partial.rename(archive)
    return archive


def write_archive(
    name: str,
    root: Path,
    entrypoint: Sequence[str],
    archive: Path,
    user: str = "",
    env: Mapping[str, str] = {},
) -> None:
    """Packs a folder as a one-layer image."""
    with tempfile.TemporaryDirectory() as scratch:
        layer = Path(scratch, "layer.tar")
        with tarfile.open(layer, "w") as tar:
            for path in sorted(root.iterdir()):
                tar.add(path, path.name)
        with layer.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "os": "linux",
            "history": [{"created_by": "hack.node"}],  # buildah counts layers by it
            "config": {
                "Entrypoint": list(entrypoint),
                "User": user,
                "Env": ["PATH=/usr/local/bin:/usr/bin:/bin", *map("=".join, env.items())],
            },
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": [layer.name]}]
        Path(scratch, "config.json").write_text(json.dumps(config))
        Path(scratch, "manifest.json").write_text(json.dumps(manifest))
        with tarfile.open(archive, "w") as tar:
            for path in Path(scratch).iterdir():
                tar.add(path, path.name)


def write_pause(name: str, archive: Path) -> None:
    """The sandbox image. It has all of busybox, which makes it a handy image for any test pod."""
    with tempfile.TemporaryDirectory() as root:
        base_image.add_busybox(Path(root))
        write_archive(name, Path(root), ["/bin/sh", "-c", "trap exit TERM; sleep 2147483647 & wait"], archive)


def _local_base(wheels: Path) -> str:
    requirements = [ROOT / name for name in REQUIREMENTS]
    downloaded = wheels / _digest(requirements, sys.version)
    if not downloaded.exists():
        command = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--no-deps"]
        _run([*command, f"--dest={wheels}", *(f"--requirement={file}" for file in requirements), "pip"])
        downloaded.touch()

    version = _digest([Path(base_image.__file__)], sys.version)
    name, assembled = f"localhost/python-base:{version}", CACHE / f"base-{version}"
    if not assembled.exists():
        print("Assembling a base image", file=sys.stderr, flush=True)
        root, archive = CACHE / "root", CACHE / "base.tar"
        shutil.rmtree(root, ignore_errors=True)
        base_image.assemble(root, wheels)
        write_archive(name, root, [], archive)
        _buildah("pull", f"docker-archive:{archive}")
        shutil.rmtree(root)
        archive.unlink()
        assembled.touch()
    return name


def _digest(sources: Iterable[Path], salt: str) -> str:
    digest = hashlib.sha256(salt.encode())
    for source in sources:
        for path in sorted([source, *source.rglob("*")]):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(bytes(path) + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]


def _buildah(*arguments: str) -> None:
    """With a store of our own, and in a mount namespace that takes its mounts with it."""
    store = [f"--root={CACHE / 'storage'}", f"--runroot={CACHE / 'run'}", "--storage-driver=overlay"]
    _run(["unshare", "--mount", "buildah", *store, *arguments])


def _run(command: list[str]) -> None:
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=BUILD_TIMEOUT
    )
    if done.returncode:
        raise UserError(f"{' '.join(command)} failed:\n{done.stdout[-4000:]}")
