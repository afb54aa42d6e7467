"""The server of simulated pods, whose address goes to another pod as soon as they end."""

import asyncio

import pytest

from hack.local.listener import Listener
from hack.process import free_port


@pytest.mark.parametrize("turns", range(10))
async def test_its_port_is_free_again_wherever_its_opening_is_cancelled(turns):
    address = "127.0.0.1", free_port()
    listener = Listener(handler=None)
    opening = asyncio.create_task(listener.open(*address))
    for _ in range(turns):
        await asyncio.sleep(0)
    opening.cancel()
    await asyncio.wait([opening])
    await listener.close()

    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection(*address)
