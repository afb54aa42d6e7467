import pytest

from tests.integration.controller.helpers import QUICK


@pytest.fixture(autouse=True)
async def no_logged_errors(space):
    """A reconciler that crashes is retried, so its test might pass all the same."""
    yield
    errors = [line for item in space.controllers for line in item.logged() if line["level"] == "error"]
    assert not errors, "\n".join(str(value) for value in errors[0].values())


@pytest.fixture
async def controller(space):
    """A controller behind a fault proxy, with a warm pool `python` of two simulated pods."""
    await space.environment("python")
    controller = await space.controller(*QUICK, proxy=True)
    await space.warm("python", 2)
    return controller
