"""The `warmpool` command, and the settings that it checks at start."""

import subprocess
import sys

import pytest

from controller.settings import Settings
from shared import settings
from warmpool import __version__
from warmpool.__main__ import COMMANDS


def warmpool(*arguments):
    return subprocess.run([sys.executable, "-m", "warmpool", *arguments], capture_output=True, text=True)


def test_help_and_version():
    assert warmpool("--version").stdout == f"warmpool {__version__}\n"
    assert all(name in warmpool("--help").stdout for name in COMMANDS)
    assert warmpool("nonsense").returncode == 2


@pytest.mark.parametrize("flags", [["-n", "top"], ["--namespace=a", "-A"]])
def test_flags_may_come_before_the_command(flags):
    assert "cannot use the kubeconfig /none" in warmpool(*flags, "status", "--kubeconfig=/none").stderr


@pytest.mark.parametrize("words", [["logs", "--tail=-1", "hello"], ["wait", "function/hello"]])
def test_other_forms_of_kubectls(words):
    assert "cannot use the kubeconfig /none" in warmpool(*words, "--kubeconfig=/none").stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--idle-timeout=soon", "--idle-timeout: 'soon' is not a positive duration"),
        ("--kubeconfig=/no/such/file", "cannot use the kubeconfig /no/such/file"),
        ("--fetcher=fission", "needs --fetcher-image"),
    ],
)
def test_a_bad_setting_stops_the_start_with_one_line(flag, cause):
    result = warmpool("controller", flag)
    assert result.returncode and cause in result.stderr and result.stderr.count("\n") == 1


def test_a_flag_beats_our_variable_which_beats_fissions():
    variables = {"POD_READY_TIMEOUT": "1m30s"}
    assert settings.load(Settings, "controller", [], variables).pod_ready_timeout == 90
    variables["WARMPOOL_POD_READY_TIMEOUT"] = "2"
    assert settings.load(Settings, "controller", [], variables).pod_ready_timeout == 2
    assert settings.load(Settings, "controller", ["--pod-ready-timeout=3s"], variables).pod_ready_timeout == 3


def test_only_the_default_namespace_has_its_pools_elsewhere():
    variables = {"FISSION_RESOURCE_NAMESPACES": "shop, default,", "FISSION_FUNCTION_NAMESPACE": "pools"}
    assert settings.load(Settings, "controller", [], variables).pool_namespaces == ("shop", "pools")
    assert Settings().watched == ("default",)


def test_the_signing_key_is_not_in_the_settings_repr():
    assert "hunter2" not in repr(Settings(auth_secret="hunter2", auth_secret_old="hunter2"))


@pytest.mark.parametrize("program", ["controller", "webhook", "fetcher"])
def test_a_programs_help_explains_its_own_flags_and_those_that_it_inherits(program):
    text = " ".join(warmpool(program, "--help").stdout.split())
    assert "--log-level VALUE Lowest level to log. [WARMPOOL_LOG_LEVEL; default info]" in text
    assert "--port VALUE Port " in text
