"""Cron schedules, windows and lead times, on virtual time."""

import math
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from controller.core.function import schedule
from controller.records.cron import Cron
from controller.records.provisioning import Provisioning, Window
from shared.wire import Malformed

HOUR = 3600


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def firings(text, after, count=3):
    cron, at, found = Cron.parse(text), utc(after), []
    for _ in range(count):
        at = cron.next_after(at)
        found.append(datetime.fromtimestamp(at, UTC).strftime("%m-%d %H:%M:%S").removesuffix(":00"))
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [  # 2027 begins on a Friday
        ("0 8 * * MON-fri", ["01-01 08:00", "01-04 08:00", "01-05 08:00"]),
        ("30 0 8 ? jan *", ["01-01 08:00:30", "01-02 08:00:30", "01-03 08:00:30"]),
        ("40/10 0 1 * *", ["01-01 00:40", "01-01 00:50", "02-01 00:40"]),
        ("0 0 5 * 1", ["01-04 00:00", "01-05 00:00", "01-11 00:00"]),  # the day or the weekday
        ("0 0 */10 * 6", ["01-02 00:00", "01-09 00:00", "01-11 00:00"]),  # `*/10` is no bare star
        ("0 0 */1 * 6", ["01-02 00:00", "01-09 00:00", "01-16 00:00"]),
        ("0 0 * * 1/2", ["01-04 00:00", "01-06 00:00", "01-08 00:00"]),  # and not Sunday, as day 7
        ("0 0 * jul *", ["07-01 00:00", "07-02 00:00", "07-03 00:00"]),
        ("@weekly", ["01-03 00:00", "01-10 00:00", "01-17 00:00"]),
        ("TZ=Asia/Kolkata @daily", ["01-01 18:30", "01-02 18:30", "01-03 18:30"]),
    ],
)
def test_fissions_dialect(text, expected):
    assert firings(text, "2027-01-01") == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "* * * *",
        "0 0 * * 7",
        "0 0 L * *",
        "0 0 * * 1#2",
        "*/0 * * * *",
        "5-1 * * * *",
        "@often",
        "@every 0s",
    ],
)
def test_what_fission_refuses_is_named(text):
    with pytest.raises(Malformed, match="is not a cron schedule"):
        Cron.parse(text)


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../etc/passwd", "", "Europe", "a" + "." * 260 + "a/b"])
def test_an_unknown_zone_is_named(zone):
    with pytest.raises(Malformed, match="is not a known time zone"):
        Cron.parse(f"CRON_TZ={zone} 0 8 * * *")


def test_a_time_that_daylight_saving_skips_does_not_fire_and_a_repeated_one_fires_twice():
    nightly = "CRON_TZ=Europe/Berlin 30 2 * * *"
    assert firings(nightly, "2027-03-27") == ["03-27 01:30", "03-29 00:30", "03-30 00:30"]
    assert firings(nightly, "2027-10-31") == ["10-31 00:30", "10-31 01:30", "11-01 01:30"]
    assert firings("TZ=Europe/Berlin 30 2 31 10 *", "2027-01-01", 2) == ["10-31 00:30", "10-31 01:30"]
    assert firings("TZ=Europe/Berlin * * * * * *", "2027-03-28T00:59:58", 2) == [
        "03-28 00:59:59",
        "03-28 01:00",
    ]


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("America/New_York", "2027-03-14"),
        ("America/New_York", "2027-11-07"),
        ("Australia/Lord_Howe", "2027-04-03"),
    ],
)
def test_around_a_change_of_the_clocks_it_agrees_with_watching_them(zone, day):
    dice, minutes = random.Random(1), [utc(day) + 60 * minute for minute in range(3 * 1440)]
    clocks = [datetime.fromtimestamp(at, ZoneInfo(zone)) for at in minutes]
    for _ in range(100):
        at_minutes, at_hours = dice.sample(range(60), 2), [dice.randrange(1, 4), dice.randrange(24)]
        cron = Cron.parse(f"TZ={zone} {at_minutes[0]},{at_minutes[1]} {at_hours[0]},{at_hours[1]} * * *")
        fires = [
            at
            for at, wall in zip(minutes, clocks, strict=True)
            if wall.minute in at_minutes and wall.hour in at_hours
        ]
        for after in (utc(day) + dice.uniform(0, 20 * HOUR) for _ in range(10)):
            assert cron.next_after(after) == min(at for at in fires if at > after)


def follow(provisioning, start, end, lead=60, most=100):
    """Each change of the plan, as a scheduler sees it that wakes only when it is told to."""
    now, changes = utc(start), []
    while now < utc(end):
        plan, until = schedule.provisioned(provisioning, most, lead, now)
        if not changes or changes[-1][1:] != (plan.target, plan.ahead):
            changes.append((datetime.fromtimestamp(now, UTC).strftime("%d %H:%M"), plan.target, plan.ahead))
        assert until > now
        now = until
    return changes


def window(start, hours, target):
    return Window(Cron.parse(start), timedelta(hours=hours).total_seconds(), target)


def test_weekday_mornings_keep_to_local_time_and_warm_up_early_when_the_clocks_change():
    mornings = Provisioning(1, (window("CRON_TZ=Europe/Berlin 0 8 * * 1-5", 4, 20),))
    assert follow(mornings, "2027-03-26", "2027-03-30") == [
        ("26 00:00", 1, 1),
        *(("26 06:59", 1, 20), ("26 07:00", 20, 20), ("26 11:00", 1, 1)),
        *(("29 05:59", 1, 20), ("29 06:00", 20, 20), ("29 10:00", 1, 1)),
    ]


def test_a_duration_is_elapsed_time_and_a_window_below_the_base_applies():
    quiet_night = Provisioning(5, (window("CRON_TZ=Europe/Berlin 0 0 * * *", 6, 0),))
    assert follow(quiet_night, "2027-10-30T21:00", "2027-10-31T12:00") == [
        ("30 21:00", 5, 5),
        *(("30 22:00", 0, 0), ("31 03:59", 0, 5), ("31 04:00", 5, 5)),  # 05:00 on the clocks
    ]


def test_the_highest_open_window_counts_up_to_the_cap_however_brief_it_is():
    windows = window("0 8 * * *", 2, 4), window("0 9 * * *", 0.001, 50)
    assert follow(Provisioning(1, windows), "2027-01-01T08:30", "2027-01-01T09:30", most=10) == [
        *(("01 08:30", 4, 4), ("01 08:59", 4, 10), ("01 09:00", 10, 10), ("01 09:00", 4, 4)),
    ]


@pytest.mark.parametrize(("every", "target"), [("30m", 9), ("2h", 1)])
def test_a_window_with_no_anchor_is_always_open_or_never(every, target):
    assert schedule.target_at(Provisioning(1, (window(f"@every {every}", 1, 9),)), 1e9) == (target, math.inf)


def test_a_timer_wants_a_pod_from_the_lead_time_before_it_until_just_after():
    crons, fires = [Cron.parse("@hourly"), Cron.parse("@yearly")], utc("2027-06-01T10:00")
    assert schedule.timer_due(crons, 15, fires - 100) == (False, fires - 15)
    assert schedule.timer_due(crons, 15, fires - 15) == (True, fires + 10)
    assert schedule.timer_due(crons, 15, fires + 10) == (False, fires + HOUR - 15)
