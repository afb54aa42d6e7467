"""The chart's alert rules, under promtool. tests/e2e checks their metrics against the real programs."""

import shutil
import subprocess

import pytest
import yaml

from hack.node.cluster import CHART

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")

RULES = CHART / "files/alerts.yaml"
POOL = 'environment_namespace="default",environment_name="python"'

LEADER, STANDBY = 'warmpool_leader{pod="a"}', 'warmpool_leader{pod="b"}'
EXPIRY = 'warmpool_webhook_certificate_expiry_timestamp_seconds{pod="c"}'
WATCH = 'warmpool_watch_healthy{pod="b",resource="pods"}'
READY, WANTED, WAITING = (
    f"warmpool_pool_{name}{{{POOL}}}" for name in ("ready_pods", "wanted_pods", "waiting_calls")
)
ERRORS = 'fission_function_cold_start_errors_total{function_namespace="default",function_name="hello"}'
BLOCKED = 'warmpool_function_rollout_blocked{function_namespace="default",function_name="hello"}'
ROLLED_BACK = BLOCKED.replace("rollout_blocked", "rolled_back")
ROLLBACKS = BLOCKED.replace("rollout_blocked", "rollbacks_total")
CRASHES = BLOCKED.replace("rollout_blocked{", 'crashes_total{cause="out-of-memory",')
WAITED = BLOCKED.replace("rollout_blocked", "waited_seconds_total")
PATCHED, DENIED = (f'warmpool_admissions_total{{result="{name}"}}' for name in ("patched", "denied"))

# An hour of each series, a sample a minute. "5+1x60" starts at 5 and grows by 1.
HEALTHY = {
    LEADER: "1x60",
    STANDBY: "0x60",
    EXPIRY: f"{8 * 86400}x60",
    WATCH: "1x60",
    'warmpool_watch_healthy{pod="a",resource="pods"}': "1x60",
    READY: "2x60",
    WANTED: "2x60",
    WAITING: "0x60",
    ERRORS: "3x60",
    ROLLED_BACK: "0x60",
    ROLLBACKS: "3x60",
    PATCHED: "0+9x60",
    DENIED: "3x60",
}
FAULTS = {
    "nobody leads": ("WarmpoolNoLeader", {LEADER: "0x60"}),
    "no controller is up": ("WarmpoolNoLeader", {LEADER: "1 stale", STANDBY: "0 stale"}),
    "no webhook is up": ("WarmpoolWebhookDown", {EXPIRY: f"{8 * 86400} stale"}),
    "six days are left": ("WarmpoolCertificateExpiring", {EXPIRY: f"{6 * 86400}x60"}),
    "the standby's watch fails": ("WarmpoolWatchFailing", {WATCH: "0x60"}),
    "a write keeps failing": (
        "WarmpoolReconcileFailing",
        {'warmpool_reconciles_failing{queue="pods",object_namespace="shop"}': "1x60"},
    ),
    "a pool stays empty": ("WarmpoolPoolEmpty", {READY: "0x60"}),
    "calls keep waiting": ("WarmpoolCallsWaiting", {WAITING: "4x60"}),
    "loads keep failing": ("WarmpoolColdStartsFailing", {ERRORS: "0+1x60"}),
    "pods keep running out of memory": ("WarmpoolFunctionCrashing", {CRASHES: "0+1x60"}),
    "callers keep waiting": ("WarmpoolFunctionWaiting", {WAITED: "0+20x60"}),
    "a rollout is stuck": ("WarmpoolRolloutBlocked", {BLOCKED: "1x60"}),
    "new code has failed": ("WarmpoolRolledBack", {ROLLED_BACK: "0 0 1x58", BLOCKED: "0 0 1x58"}),
    "a rollback between two scrapes": ("WarmpoolRolledBack", {ROLLBACKS: "3x18 4x41"}),
    "pods keep being refused": ("WarmpoolAdmissionsRefused", {DENIED: "0+1x60"}),
}
HARMLESS = {
    "all is well": {},
    "a failover": {LEADER: "1x9 0x50", STANDBY: "0x10 1x49"},
    "a pool of size zero": {READY: "0x60", WANTED: "0x60"},
    "a burst": {READY: "2x9 0 0 2x48", WAITING: "0x9 50 50 0x48"},
    "a rollout that a new node unblocks": {BLOCKED: "0x9 1x4 0x45"},
    "one crash": {CRASHES: "0x9 1x50"},
    "a cold start in each minute": {WAITED: "0+2x60"},
    "one failed load": {ERRORS: "0x9 1x50"},
}


def check(folder, series, firing):
    """`firing` gives the alert, or None, that is expected at each of some minutes."""
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in (HEALTHY | series).items()],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
            }
            for minute, alert in firing.items()
        ],
    }
    (file := folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("alert", "series"), FAULTS.values(), ids=FAULTS)
def test_a_lasting_fault_fires_its_alert_and_no_other(tmp_path, alert, series):
    check(tmp_path, series, {1: None, 20: alert})


@pytest.mark.parametrize("series", HARMLESS.values(), ids=HARMLESS)
def test_ordinary_life_fires_nothing(tmp_path, series):
    check(tmp_path, series, dict.fromkeys(range(60)))


def test_every_alert_has_a_case():
    (group,) = yaml.safe_load(RULES.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {alert for alert, _ in FAULTS.values()}
