"""Sends a function's `warmpool/check` to a pod that has just loaded new code."""

import aiohttp

from controller.causes import Cause
from controller.core.pod.specialization import Specialization
from controller.leader.fetchers import CONNECT_TIMEOUT, Fetchers, NoAnswer
from controller.problem import Blocked, Owner, Problem
from controller.records.check import Check


async def run(fetchers: Fetchers, item: Specialization, check: Check) -> None:
    """Raises Blocked unless it passes. The answer's body is never read, since it may hold a secret."""
    (namespace, name), uid = item.function.origin
    headers = {"X-Fission-Function-Name": name, "X-Fission-Function-Namespace": namespace}
    headers |= {"X-Fission-Function-Uid": uid, "User-Agent": "warmpool-check", **dict(check.headers)}
    timeout, owner = aiohttp.ClientTimeout(item.function.timeout, CONNECT_TIMEOUT), Owner.FUNCTION
    try:
        async with fetchers.session.request(
            check.method,
            f"http://{item.address}{check.path}",
            data=check.body or None,
            headers=headers,
            timeout=timeout,
            allow_redirects=False,
        ) as response:
            if response.status < 400:
                return
            outcome = f"got status {response.status}"
    except aiohttp.ConnectionTimeoutError:
        outcome, owner = "could not connect", Owner.POD
    except (aiohttp.ClientError, TimeoutError) as error:
        outcome = "got no answer" + f" within {item.function.timeout} s" * isinstance(error, TimeoutError)
        try:
            await fetchers.inspect(item.pod)
        except NoAnswer:  # so the whole pod is gone
            owner = Owner.POD
    where = f"{check.method} {check.path.partition('?')[0]} in pod {item.pod.observed.key.name}"
    raise Blocked(
        Problem(
            Cause.CHECK_FAILED, f"Function {item.function.key} failed its check: {where} {outcome}", owner
        )
    )
