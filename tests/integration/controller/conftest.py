import pytest

from tests.integration.controller.helpers import QUICK


@pytest.fixture
async def controller(space):
    """A controller behind a fault proxy, with a warm pool `python` of two simulated pods."""
    await space.environment("python")
    controller = await space.controller(*QUICK, proxy=True)
    await space.warm("python", 2)
    return controller
