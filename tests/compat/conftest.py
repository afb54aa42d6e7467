"""One real node for all tests, with Fission's own chart and programs on it. See docs/testing.md."""

import contextlib
import ctypes
from pathlib import Path

import aiohttp
import pytest

from hack.api import Api
from hack.fission import Fission, Release
from hack.node import cluster, images
from shared.errors import UserError
from tests.compat.recorder import Recorder
from tests.compat.site import Site

TIMEOUT = 1200  # the first test also waits for the node, the images and two charts
CLONE_NEWNET = 0x40000000


def pytest_configure(config):
    config.addinivalue_line("markers", "since(minor): needs Fission v1.MINOR or later")
    config.addinivalue_line("markers", "after_1_27: needs Fission's main branch")


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(TIMEOUT))


def pytest_runtest_setup(item):
    try:
        release = Release.find()
        cluster.check()
    except UserError as missing:
        pytest.skip(str(missing))
    if item.get_closest_marker("after_1_27") and not release.has_kind("functionversions"):
        pytest.skip("needs a Fission from after v1.27")
    for marker in item.iter_markers("since"):
        if release.minor < marker.args[0]:
            pytest.skip(f"needs Fission v1.{marker.args[0]}, and this is {release.tag}")


@contextlib.contextmanager
def network_of(node):
    """Moves this thread into the node's network, the only place where its addresses mean anything."""

    def enter(file):
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot change the network namespace")

    pid = (node.folder / "unshare.pid").read_text()
    with Path("/proc/thread-self/ns/net").open() as own, Path("/proc", pid, "ns/net").open() as its:
        enter(its)
        try:
            yield
        finally:
            enter(own)


@pytest.fixture(scope="package")
def node():
    with contextlib.ExitStack() as stack:
        archives = images.ours()
        if not (node := cluster.Node.current()):
            node = stack.enter_context(cluster.Node.started())
            stack.enter_context(network_of(node))
        node.load(*archives)
        yield node


@pytest.fixture(scope="package")
async def installation(node):
    fission = Fission(node, Release.find())
    fission.load()
    api = Api.from_kubeconfig(node.kubeconfig)
    connector = aiohttp.TCPConnector(force_close=True)
    async with (
        aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=120)) as http,
        Recorder() as recorder,
    ):
        yield Site(node, fission, api, http, recorder)
    await api.close()


@pytest.fixture
async def site(installation):
    """Installations last from test to test. Functions do not."""
    installation.recorder.exchanges.clear()
    yield installation
    for kind in ("HTTPTrigger", "Function", "Package"):
        await installation.api.delete_all(kind, installation.name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and (site := item.funcargs.get("site")):
        for title, arguments in {
            "Pods": "get pods --all-namespaces",
            "Log of warmpool": "logs -n warmpool -l app.kubernetes.io/component=controller --tail=40",
            "Log of the router": "logs -n fission -l svc=router --tail=15",
        }.items():
            with contextlib.suppress(UserError):
                report.sections.append((title, site.node.run("kubectl", *arguments.split())))
    return report
