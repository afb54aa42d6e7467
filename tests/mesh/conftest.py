"""One real node for all tests, with Istio, Fission and warmpool on it. See docs/admission.md."""

import contextlib

import aiohttp
import pytest

pytest.register_assert_rewrite("tests.mesh.site", "tests.e2e.traffic")

from hack.api import Api  # noqa: E402
from hack.fission import Fission, Release  # noqa: E402
from hack.istio import Istio  # noqa: E402
from hack.node import cluster, images  # noqa: E402
from shared.errors import UserError  # noqa: E402
from tests.compat.conftest import network_of  # noqa: E402
from tests.mesh.site import Mesh  # noqa: E402

TIMEOUT = 900  # the first test also waits for the node, the images and four charts


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(TIMEOUT))


def pytest_runtest_setup(item):
    try:
        Istio.find()
        Release.find()
        cluster.check()
    except UserError as missing:
        pytest.skip(str(missing))


@pytest.fixture(scope="package")
def node():
    """Always its own, since a mesh would change what other tests see."""
    archives = images.ours()
    with cluster.Node.started() as node, network_of(node):
        node.load(*archives)
        yield node


@pytest.fixture(scope="package")
async def installation(node):
    api = Api.from_kubeconfig(node.kubeconfig)
    connector, timeout = aiohttp.TCPConnector(force_close=True), aiohttp.ClientTimeout(total=180)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as http:
        mesh = Mesh(node, Fission(node, Release.find()), api, http, recorder=None)
        await mesh.install(Istio.find())
        yield mesh
    await api.close()


@pytest.fixture
async def mesh(installation):
    """The pool `example` lasts from test to test. Functions and other pools do not."""
    yield installation
    await installation.empty()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (node := item.funcargs.get("node")):
        controllers = "-n warmpool -l app.kubernetes.io/component=controller --prefix"
        for arguments in (
            "get pods --all-namespaces --output=wide",
            "events --all-namespaces --types=Warning",
            f"logs {controllers} --container=controller --tail=25",
            "logs -n fission -l svc=router --container=router --tail=15",
            "logs -n fission -l svc=router --container=istio-proxy --tail=25",
        ):
            with contextlib.suppress(UserError):
                report.sections.append((arguments, node.run("kubectl", *arguments.split())))
    return report
