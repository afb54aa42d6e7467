"""These tests run inside a real node, which `make e2e` starts. They share one Helm release.

Each test says which values it needs, so any one of them runs alone. To keep a node between runs:

    python -m hack.node up && python -m hack.node run pytest tests/e2e -k istio
"""

import pytest

pytest.register_assert_rewrite("tests.e2e.release", "tests.e2e.traffic")

from hack.node.cluster import Node  # noqa: E402
from shared.errors import UserError  # noqa: E402
from tests.e2e.release import HOME, Release  # noqa: E402


@pytest.fixture(scope="session")
async def session_release():
    if not (node := Node.current()):
        pytest.exit("tests/e2e must run inside a real node: use `make e2e`", 1)
    async with Release.on(node) as release:
        yield release


@pytest.fixture
async def release(session_release):
    """In whatever state the last test left it, but with no Environment."""
    yield session_release
    await session_release.check_logs()
    await session_release.empty()


@pytest.fixture
async def space(release):
    """The functions' namespace, with the release at its usual values."""
    await release.install()
    return release.space


def pytest_collection_modifyitems(items):
    for item in items:
        if "session_release" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(900))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (node := Node.current()):
        for command in (
            "kubectl get pods --all-namespaces --output=wide",
            "kubectl events --all-namespaces --types=Warning",
            f"kubectl logs --namespace={HOME} --selector=app.kubernetes.io/name=warmpool --prefix --tail=60",
        ):
            try:
                output = node.run(*command.split())
            except UserError as error:
                output = str(error)
            report.sections.append((command, "\n".join(output.splitlines()[-240:])))
    return report
