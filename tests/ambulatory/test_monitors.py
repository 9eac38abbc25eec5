import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.ambulatory.clock import hours_of_day
from simstudy.ambulatory.monitors import read_monitor_export

SPELLINGS = [
    "%H:%M", "%H:%M:%S", "%I:%M %p", "%Hh%M", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M:%S %p",
    "%Y-%m-%dT%H:%M:%S-05:00", "%H:%M %d.%m.%Y", "%d%b%Y:%H:%M:%S",
]  # fmt: skip


def hours(values, date_format=None):
    return hours_of_day(pd.Series(values, name="t"), pd.Series(range(len(values))), date_format)


def read(rows, columns=("id", "t", "sbp"), **options):
    return read_monitor_export(
        pd.DataFrame(rows, columns=columns), id="id", time="t", markers=["sbp"], **options
    )


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(st.lists(st.integers(31, 24 * 60 + 30), min_size=1, max_size=30))
def test_clock_times_in_any_spelling(spelling, minutes):
    minutes = [*minutes, 13 * 60]
    moments = [datetime.datetime(2024, 3, 9) + datetime.timedelta(minutes=each) for each in minutes]
    assert hours([moment.strftime(spelling) for moment in moments]) == pytest.approx(np.array(minutes) / 60)


@pytest.mark.parametrize(
    ("values", "date_format"),
    [
        ([0, 0.25, 8.5, 24.75], None),
        (["24:00", "12:15 a.m.", "8:30am", "24:45"], None),
        ([0, 15, 830, 45], "%H%M"),
        (["00.00", "00.15", "08.30", "00.45"], "%H.%M"),
        (pd.to_timedelta([24, 24.25, 8.5, 0.75], "h"), None),
        (pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta([24, 24.25, 8.5, 0.75], "h"), None),
    ],
)
def test_midnight_is_hour_24(values, date_format):
    assert hours(values, date_format) == pytest.approx([24, 24.25, 8.5, 0.75])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([830, 900], "830"),
        ([0.35, 0.5, 0.9], "fractions of a day"),
        ([45292.354, 45292.5, 45293.01], "Excel's serial dates or times, set date_format=excel"),
        ([8.0, 8.3, 9.0], "08:30 as 8.30"),
        (["08:30", "08:75"], "08:75"),
        (["11:30", "12:30", "1:30"], "no AM or PM"),
        (["13:00 PM"], "13:00 PM"),
        (["2024-01-01"], "no time of day"),
        (["8", "9", "noon"], "has noon"),
    ],
)
def test_other_times_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        hours(values)


def test_failed_and_repeated_readings():
    rows = [
        ("b", "23:30", 118), ("b", "00:15", 0), ("b", "00:15", 110), ("b", "01:00", 108), ("b", "01:00", 108),
        ("a", "09:00", 140), ("a", "09:00", 136), ("a", None, 150), ("c", "10:00", 0),
    ]  # fmt: skip
    cohort, notes = read(rows)
    expected = [["a", 9, 136], ["a", 9, 140], ["b", 1, 108], ["b", 23.5, 118], ["b", 24.25, 110]]
    assert cohort.visits.to_numpy().tolist() == read(rows[::-1])[0].visits.to_numpy().tolist() == expected
    assert notes[:4] == [
        "Left out 2 failed readings of sbp.",
        "Left out 1 reading with no time (id a).",
        "Left out 1 subject with no usable reading (id c).",
        "Left out 1 repeated row.",
    ]
    assert notes[4].startswith("Kept 1 reading at the same time")


def test_equal_readings_within_an_hour_are_not_copies():
    assert len(read([(1, 9, 120), (1, 9, 120)])[0].visits) == 2


@pytest.mark.parametrize("code", [999, -1])
def test_other_failure_codes_need_a_range(code):
    rows = [(1, 9, 120), (1, 10, code), (1, 11, 130), (1, 12, 0)]
    with pytest.raises(InputError, match=f"has {code} .*valid_range"):
        read(rows)
    assert list(read(rows, valid_range=[0, 300])[0].visits.sbp) == [120, 130]


def test_covariates_come_from_either_table():
    rows = [(2, 9, 120, "dash"), (2, 10, 121, None), (1, 9, 122, "control"), (3, 9, 123, None)]
    subjects = pd.DataFrame({"id": [3, 1, 2], "age": [30, 10, 20], "healthy": ["no", "Yes", "no"]})
    options = {"columns": ["id", "t", "sbp", "diet"], "covariates": ["diet", "age"], "flags": ["healthy"]}
    cohort, notes = read(rows, subjects=subjects, **options)
    assert cohort.visits[["diet", "age"]].to_numpy().tolist() == [["control", 10], ["dash", 20], ["dash", 20]]
    assert list(cohort.subjects.healthy) == [True, False]
    assert notes == [
        "Left out 1 reading with no diet (id 3).",
        "Left out 1 subject with no usable reading (id 3).",
    ]
    with pytest.raises(InputError, match="has no id 3"):
        read(rows, subjects=subjects[1:], **options)


@pytest.mark.parametrize("day", [0, 45292])
def test_excels_serial_times(day):
    serials = np.round(day + np.array([8.5, 23 + 50 / 60, 24, 25.25]) / 24, 6)
    assert hours(serials, "excel") == pytest.approx([8.5, 23 + 50 / 60, 24, 1.25], abs=1e-12)
