"""Failures whose message is written for the person or program that caused them."""

import re

# A fetcher's answers to a load that are no fault of the function's
POD_FAULTS = (401, 409, 429, 502, 503, 504, 507)


class UserError(Exception):
    """Ends a command with one line and no traceback."""

    exit_status = 1


class Refusal(Exception):
    """Ends an HTTP request with this status and a plain-text cause."""

    def __init__(self, status: int, message: str, *, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


def printable(text: str) -> str:
    """One line that cannot drive a terminal, whatever a user put into `text`."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    """Of another program's answer. A page of HTML is cut to its title."""
    page = r"(?is)<(?:!doctype html|html)\b[^<]*(?:<(?!title>)[^<]*){0,20}<title>([^<]*).*?(?:</html>|$)"
    text = re.sub(page, r"\1", text, count=1)
    return " ".join(text.split())
