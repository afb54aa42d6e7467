"""Advice covers every cause, and figures read well."""

import sys

import pytest
import rich
from rich.console import Console

from controller.causes import Cause
from hack import ROOT
from warmpool.commands import advice, output


def test_every_cause_has_advice_and_is_in_the_manual():
    manual = (ROOT / "docs/operations.md").read_text()
    assert set(Cause) == advice.ADVICE.keys()
    assert [cause for cause in Cause if f"`{cause}`" not in manual] == []


def test_advice_names_the_namespace_where_the_pool_runs():
    function = {"namespace": "default", "name": "f", "environment": "default/python", "package": "default/p"}
    controller = {"functionNamespace": "pools", "forwardUrl": "http://executor.fission"}
    said = {cause: advice.advise(cause, function, controller) for cause in advice.ADVICE}
    assert said["quota"].endswith("resourcequota -n pools")
    assert said["container"].endswith("pods -n pools -l warmpool/pool,environmentName=python")
    assert said["not-served"] == "Nothing: its calls are passed on to http://executor.fission."
    assert advice.advise("from-a-later-release", function, controller) == "Read the controller's log."


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (-3, "0ms"),
        (0.00421, "4.2ms"),
        (0.25, "250ms"),
        (1.54, "1.5s"),
        (59.9, "59s"),
        (90, "1m30s"),
        (11100, "3h05m"),
        (12.5 * 86400, "12d"),
    ],
)
def test_spans(seconds, text):
    assert output.span(seconds) == text


@pytest.mark.parametrize("width", [20, 60, 200])
def test_a_narrow_terminal_loses_nothing(width, monkeypatch, capsys):
    row = ["a-function-with-a-long-name", 12, output.Styled("x" * 70 + " missing-secret", output.BAD)]
    page = [output.Table(("FUNCTION", "PODS", "STATE"), [row]), "", output.Table((), [["Cause:", "y" * 70]])]
    monkeypatch.setattr(rich, "_console", Console(width=width, color_system=None))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output.show(page)
    assert "".join(capsys.readouterr().out.split()) == "".join(output.plain(page).split())
