"""The bytecode of a real `pip install` is used, and stale bytecode never is."""

import asyncio
import base64
import hashlib
import importlib.util
import io
import os
import py_compile
import random
import shutil
import struct
import subprocess
import sys
import tarfile
import time
import zipfile
from importlib.machinery import SourceFileLoader
from pathlib import Path

import pytest

from fetcher import bytecode
from fetcher.bundle import Bundle
from fetcher.scope import Scope
from fetcher.settings import Settings
from hack import registry as real
from hack.waiting import eventually
from shared.protocol import Bytecode, Fetched
from tests.unit.fetcher.rig import literal, order

MODULES = ("single.py", "lib/__init__.py", "lib/a.py", "lib/deep/b.py")
TAG = sys.implementation.cache_tag


def text(value):
    """All are of one size."""
    return f"value = '{value:>12}'\n"


def install(folder, version):
    """Two distributions, of which one is a single file."""
    wheels = []
    for name, modules in (("single", MODULES[:1]), ("lib", MODULES[1:])):
        info = f"{name}-{version}.dist-info"
        files = {module: text(f"{version}{module[-5:]}") for module in modules} | {
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        sums = {path: hashlib.sha256(content.encode()).digest() for path, content in files.items()}
        rows = (f"{path},sha256={base64.urlsafe_b64encode(s).decode()[:-1]},\n" for path, s in sums.items())
        wheels.append(folder / f"{name}-{version}-py3-none-any.whl")
        with zipfile.ZipFile(wheels[-1], "w") as wheel:
            for path, content in (files | {f"{info}/RECORD": "".join(rows) + f"{info}/RECORD,,\n"}).items():
                wheel.writestr(path, content)
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--isolated",
        "--no-index",
        f"--target={folder / version}",
    ]
    subprocess.run([*command, *wheels], check=True, capture_output=True, env={})
    return folder / version


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    """The earlier one was made yesterday."""
    folder = tmp_path_factory.mktemp("installs")
    earlier, later = install(folder, "1"), install(folder, "2")
    for file in earlier.rglob("*.pyc"):
        code = bytearray(file.read_bytes())
        struct.pack_into("<I", code, 8, struct.unpack_from("<I", code, 8)[0] - 86400)
        file.write_bytes(code)
    return earlier, later


@pytest.fixture
def package(installs, tmp_path):
    return Path(shutil.copytree(installs[1], tmp_path / "package"))


def cached(source):
    return Path(importlib.util.cache_from_source(source))


def zipped(folder, *, hours=0, copied=False):
    """Just after `cp -r`, or in a zone that is so many `hours` ahead and with Unix times, as `zip` does."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in filter(Path.is_file, sorted(folder.rglob("*"))):
            when = int(time.time() + 40 if copied else file.stat().st_mtime)
            info = zipfile.ZipInfo(str(file.relative_to(folder)), time.gmtime(when + 3600 * hours)[:6])
            info.extra = struct.pack("<HHBI", 0x5455, 5, 1, when) if hours else b""
            archive.writestr(info, file.read_bytes())
    return buffer.getvalue()


@pytest.fixture
def prepare(unpack, tmp_path):
    def prepare(content):
        bundle = Bundle(Settings(), tmp_path / "zip")
        for file in unpack(content, bundle=bundle).rglob("*.py"):
            os.utime(file, (2e9, 2e9))  # or the test may be as quick as to unpack in the install's second
        bundle.work(bytecode.validate(Scope(60), bundle))
        return bundle

    return prepare


def compiled_anew(folder):
    """The modules for which Python uses no bytecode. Fails if it would run other code than the source's."""
    anew = set()

    class Loader(SourceFileLoader):
        def source_to_code(self, data, path):
            anew.add(self.name)
            return super().source_to_code(data, path)

        def set_data(self, *_, **__):
            pass

    for module in MODULES:
        exec(Loader(module, str(folder / module)).get_code(module), found := {})
        assert text(found["value"]) == (folder / module).read_text(), f"stale bytecode of {module} has run"
    return anew


@pytest.mark.parametrize("how", [{"copied": True}, {}, {"hours": 5.5}, {"hours": -8}])
def test_all_that_pip_has_compiled_is_used(package, prepare, how):
    bundle = prepare(zipped(package, **how))
    assert compiled_anew(bundle.folder) == set()
    assert bundle.bytecode == Bytecode(4, 4, TAG)


def edit(package, module, earlier):
    (package / module).write_text(text("edited"))


def edit_run_and_undo(package, module, earlier):
    """All within the install's own second."""
    source = package / module
    before, status = source.read_text(), source.stat()
    source.write_text(text("run"))
    os.utime(source, (status.st_mtime, status.st_mtime))
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    source.write_text(before)


def run_under_another_python(package, module, earlier):
    """Ours. So pip's own bytecode is not the one that counts."""
    ours = cached(package / module)
    other = ours.replace(ours.with_name(ours.name.replace(TAG, "cpython-39")))
    for record in package.glob("*/RECORD"):
        record.write_text(record.read_text().replace(ours.name, other.name))
    edit_run_and_undo(package, module, earlier)


def keep_earlier_bytecode(package, module, earlier):
    shutil.copy(cached(earlier / module), cached(package / module))


def keep_all_earlier_bytecode(package, module, earlier):
    """As after `git pull`, where the dependencies are committed and __pycache__ is ignored."""
    for each in MODULES:
        keep_earlier_bytecode(package, each, earlier)


def take_earlier_source(package, module, earlier):
    shutil.copy(earlier / module, package / module)


def take_anothers_bytecode(package, module, earlier):
    shutil.copy(cached(package / MODULES[MODULES.index(module) - 1]), cached(package / module))


def add_earlier_record(package, module, earlier):
    for info in earlier.glob("*.dist-info"):
        shutil.copytree(info, package / info.name, dirs_exist_ok=True, copy_function=copy_as_of_yesterday)


def copy_as_of_yesterday(source, target):
    os.utime(shutil.copy(source, target), (time.time() - 86400,) * 2)


MISHAPS = (
    edit,
    edit_run_and_undo,
    run_under_another_python,
    keep_earlier_bytecode,
    keep_all_earlier_bytecode,
    take_earlier_source,
    take_anothers_bytecode,
    add_earlier_record,
)


@pytest.mark.parametrize("seed", range(100))
def test_stale_bytecode_never_runs(installs, package, prepare, seed):
    chance = random.Random(seed)
    for mishap in chance.choices(MISHAPS, k=chance.randint(1, 3)):
        mishap(package, chance.choice(MODULES), installs[0])
    compiled_anew(prepare(zipped(package, copied=chance.random() < 0.5)).folder)


@pytest.mark.parametrize("mishap", [edit, edit_run_and_undo])
def test_an_edited_module_costs_the_others_nothing(package, prepare, mishap):
    mishap(package, "lib/a.py", None)
    assert compiled_anew(prepare(zipped(package, copied=True)).folder) == {"lib/a.py"}


@pytest.mark.parametrize("hours", [-3, -0.01, 1.01, 5, 24])
def test_bytecode_of_another_time_than_the_record_is_left_alone(package, prepare, hours):
    for record in package.glob("*/RECORD"):
        os.utime(record, (record.stat().st_mtime + 3600 * hours,) * 2)
    assert compiled_anew(prepare(zipped(package)).folder) == set(MODULES)


def release(package, module, content):
    """Another version's source and its line in the RECORD, as by `git checkout` just after the install."""
    before = (package / module).read_bytes()
    (package / module).write_bytes(content)
    sums = [base64.urlsafe_b64encode(hashlib.sha256(item).digest())[:-1] for item in (before, content)]
    for record in package.glob("*/RECORD"):
        record.write_bytes(record.read_bytes().replace(*sums))


@pytest.mark.parametrize("extra_bytes", [0, 1])
def test_one_version_number_that_differs_rules_out_its_whole_distribution(package, prepare, extra_bytes):
    release(package, "lib/__init__.py", b"__version__ = '1.2.3'".ljust(len(text("")) + extra_bytes))
    release(package, "lib/a.py", text("released").encode())
    bundle = prepare(zipped(package))
    (bundle.folder / "lib/__init__.py").write_text(text("by the judge"))
    assert compiled_anew(bundle.folder) == set(MODULES[1:]) and bundle.bytecode.usable == 1


def test_bytecode_by_hash_counts_beside_that_of_pips_python(package, prepare):
    """As after the `compileall` that `explain` advises."""
    for module in MODULES:
        ours = cached(package / module)
        ours.replace(ours.with_name(ours.name.replace(TAG, "cpython-39")))
        py_compile.compile(package / module, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
    bundle = prepare(zipped(package))
    assert compiled_anew(bundle.folder) == set() and bundle.bytecode.usable == len(MODULES)


@pytest.mark.parametrize("row", [b"../../x.py,sha256=a,\n/etc/a.py,,\n", b"\xff\0", b'"' + b"a" * 200_000])
def test_a_record_that_makes_no_sense_fails_no_load(package, prepare, row):
    next(package.glob("lib-*/RECORD")).write_bytes(row)
    assert compiled_anew(prepare(zipped(package)).folder) == set(MODULES[1:])


async def test_a_load_says_what_it_found(rig, package, tmp_path):
    await rig.start(WARMPOOL_MULTIPLE_FUNCTIONS="true")
    whole = zipped(package)
    for folder in list(package.rglob("__pycache__")):
        shutil.rmtree(folder)
    for content in (zipped(package), whole):
        assert await rig.specialize(order(literal(content))) == (200, "")
    found = [Fetched.read(reply.encode()).bytecode for reply in rig.fetched]
    assert found == [Bytecode(4, 0), Bytecode(4, 4, TAG)]


async def test_it_says_so_if_the_runtime_writes_bytecode_for_another_python(rig, package):
    (package / "__pycache__/main.cpython-39.pyc").touch()  # from its author's laptop
    await rig.start()
    rig.gate.clear()
    loading = asyncio.create_task(rig.specialize(order(literal(zipped(package)))))
    await eventually(lambda: rig.loads)
    (rig.code / "__pycache__/main.cpython-399.pyc").touch()
    rig.gate.set()
    await loading
    assert Fetched.read(rig.fetched[0].encode()).bytecode.runtime == "cpython-399"


@pytest.mark.skipif(not real.installed(), reason="docker-registry is not installed")
async def test_an_images_bytecode_is_used_too(rig, package, tmp_path):
    with tarfile.open(tmp_path / "layer", "w") as layer:
        layer.add(package, "srv/app")
    async with real.Registry.running(tmp_path / "registry") as registry:
        await registry.push("app:v1", (tmp_path / "layer").read_bytes())
        await rig.start()
        image = {"image": f"{registry.host}/app:v1", "subPath": "srv/app"}
        assert await rig.specialize(order({"oci": image})) == (200, "")
    assert compiled_anew(rig.code) == set()
