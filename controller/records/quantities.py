"""Quantities that Kubernetes takes, and that nobody can have meant."""

import contextlib

from controller.records.meta import amount

LEAST_MEMORY = 2**20
TOO_MANY_CORES = 100  # Fission's CLI takes millicores without the m


def doubt(resource: str, quantity: object) -> str:
    """Empty for one that is plausible, or no quantity at all."""
    with contextlib.suppress(ValueError, OverflowError):
        text, value = str(quantity)[:40], amount(str(quantity))
        if resource == "memory" and 0 < value < LEAST_MEMORY:
            return f"{text} is {value:g} bytes; mebibytes are written Mi"
        if resource == "cpu" and value >= TOO_MANY_CORES:
            return f"{text} is {value:g} cores; millicores are written m"
    return ""
