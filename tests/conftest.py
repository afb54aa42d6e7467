"""For every test: a task that it leaves running, or whose failure nobody saw, fails it."""

import asyncio
import signal

import pytest

pytest.register_assert_rewrite("hack")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("filterwarnings", "error:coroutine .* was never awaited")
    config.addinivalue_line(
        "filterwarnings", "error:(?s).*was never awaited:pytest.PytestUnraisableExceptionWarning"
    )


@pytest.fixture(autouse=True)
async def no_leaked_tasks():
    loop, lost = asyncio.get_running_loop(), []

    def report(loop, context):
        if context["message"].startswith(
            "Task "
        ):  # destroyed while pending, or its exception never retrieved
            lost.append(f"{context['message']}: {context.get('future') or context.get('task')}")
        loop.default_exception_handler(context)

    before = asyncio.all_tasks()
    loop.set_exception_handler(report)
    yield
    loop.set_exception_handler(None)

    # A kept-alive connection belongs to its server, which may be shared by many tests.
    new = asyncio.all_tasks() - before - {asyncio.current_task()}
    new = {task for task in new if task.get_coro().__qualname__ != "RequestHandler.start"}
    if new:
        _, pending = await asyncio.wait(new, timeout=5)
        lost += [f"still running: {task}" for task in pending]
        for task in pending:
            task.cancel()
    if lost:
        pytest.fail("\n".join(lost), pytrace=False)
