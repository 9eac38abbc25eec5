import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.reading.assemble import assemble
from simstudy.reading.layout import Layout

# Subject 3 has one measurement and subject 4 none; 1 and 3 have the same event time.
VISITS = pd.DataFrame(
    {"pid": [1, 1, 1, 2, 2, 3], "year": [0, 2, 4, 0, 4, 0], "sbp": [120, 124, 131, 140, 138, 150.5]}
)
SUBJECTS = pd.DataFrame(
    {
        "pid": [1, 2, 3, 4],
        "years": [4, 8, 4, 12],
        "cvd": [1, 0, 1, 0],
        "age": [50, 61, 72, 55],
        "sex": list("mffm"),
    }
)
LONG = SUBJECTS.merge(VISITS, how="left")
ENTRY = pd.Series(pd.to_datetime(["2001-03-04", "2002-01-13", "2000-07-01", "2003-02-02"]), SUBJECTS.pid)


def build(visits=VISITS, subjects=SUBJECTS, mean="age", hazard="age + sex", **options):
    columns = {"id": "pid", "time": "year", "markers": ["sbp"], "event_time": ["years"], "event": ["cvd"]}
    return assemble(visits, subjects, Layout(**columns | options), {"mean": [mean], "hazard": [hazard]})


def assert_clean(cohort):
    clean = build().cohort
    np.testing.assert_array_equal(cohort.visit_subject, clean.visit_subject)
    for ours, theirs in ((cohort.visits, clean.visits), (cohort.subjects, clean.subjects)):
        pd.testing.assert_frame_equal(ours.drop(columns="id"), theirs.drop(columns="id"))


def dated(table, column):
    return table.assign(**{column: table.pid.map(ENTRY) + pd.to_timedelta(table[column] * 365.25, "D")})


def test_the_clean_form():
    cohort = build().cohort
    assert cohort.subjects.to_dict("list") == {
        "id": [1, 2, 3, 4], "event_time": [4, 8, 4, 12], "event": [1, 0, 1, 0], "age": [50, 61, 72, 55],
        "sex": list("mffm"),
    }  # fmt: skip
    assert cohort.visits.to_dict("list") == VISITS.set_axis(["id", "time", "sbp"], axis=1).to_dict("list")


@given(st.integers(0, 2**31), st.booleans(), st.booleans())
def test_row_order_text_ids_and_one_long_table_change_nothing(seed, as_text, long):
    tables = [table.sample(frac=1, random_state=seed) for table in ([LONG] if long else [VISITS, SUBJECTS])]
    if as_text:
        tables = [table.assign(pid=table.pid.map(" P-{:03} ".format)) for table in tables]
    assert_clean(build(tables[0], None if long else tables[1]).cohort)


def test_ids_match_across_types_but_text_is_kept():
    assert_clean(build(VISITS.astype({"pid": float}), SUBJECTS.astype({"pid": str})).cohort)
    alike = {1: "01", 2: "1", 3: "1.1", 4: "1.10"}
    cohort = build(*(table.assign(pid=table.pid.map(alike)) for table in (VISITS, SUBJECTS))).cohort
    assert cohort.subjects.id.tolist() == list(alike.values())


def test_baseline_values_may_be_on_one_row_of_a_long_table():
    sparse = LONG.copy()
    sparse[["years", "cvd", "age", "sex"]] = LONG[["years", "cvd", "age", "sex"]].mask(LONG.pid.duplicated())
    assert_clean(build(sparse, None).cohort)


@pytest.mark.parametrize(("censored", "event"), [(False, True), ("FALSE", "TRUE"), ("no", "Yes"), (0.0, 1.0)])
def test_plain_event_codings_are_read(censored, event):
    assert_clean(build(subjects=SUBJECTS.assign(cvd=[event, censored, event, censored])).cohort)


@pytest.mark.parametrize(
    ("codes", "event_value"),
    [([2, 1, 2, 1], [2]), ([1, 2, 1, 0], ["1"]), (["MI", "-", "Stroke", "-"], ["mi", "stroke"])],
)
def test_other_event_codings_are_never_guessed(codes, event_value):
    with pytest.raises(InputError, match=r"column cvd holds .*event_value="):
        build(subjects=SUBJECTS.assign(cvd=codes))
    assert_clean(build(subjects=SUBJECTS.assign(cvd=codes), event_value=event_value).cohort)


def test_a_missing_covariate_drops_the_subject_from_both_tables():
    data = build(subjects=SUBJECTS.assign(sex=["m", None, "f", "m"], unused=np.nan))
    assert data.cohort.subjects.id.tolist() == [1, 3, 4]
    assert data.cohort.visits.id.tolist() == [1, 1, 1, 3]
    assert data.dropped.to_dict("list") == {"id": [2], "reason": ["missing sex"]}
    assert "Dropped 1 subject with missing sex" in data.notes[0]


def test_a_visit_is_kept_if_it_has_any_marker():
    visits = VISITS.assign(sbp=[120, None, None, 140, 138, 150], hdl=[1, 2, None, None, 4, 5])
    cohort = build(visits, markers=["sbp", "hdl"]).cohort
    np.testing.assert_array_equal(cohort.visits[["sbp", "hdl"]], visits[["sbp", "hdl"]].drop(2))


def with_row(table, *values):
    return pd.concat([table, pd.DataFrame([values], columns=table.columns)])


@pytest.mark.parametrize(
    ("visits", "subjects", "message", "setting"),
    [
        (
            with_row(VISITS, 3, 5, 99),
            SUBJECTS,
            "year has 1 measurement after .* years, for id 3",
            "after_event",
        ),
        (
            with_row(VISITS, 5, 1, 99),
            with_row(SUBJECTS, 5, 0, 1, 40, "f"),
            "years .* follow-up for id 5",
            "no_follow_up",
        ),
        (with_row(VISITS, 9, 0, 99), SUBJECTS, "pid has ids in the visits .*: 9", "unmatched"),
        (VISITS, with_row(SUBJECTS, 2, 8, 0, 61, "f"), "pid has duplicate subjects: 2", "duplicates"),
    ],
)
def test_faults_are_refused_until_their_setting_resolves_them(visits, subjects, message, setting):
    with pytest.raises(InputError, match=f"column {message}.*{setting}=drop"):
        build(visits, subjects)
    data = build(visits, subjects, **{setting: "drop"})
    assert_clean(data.cohort)
    assert len(data.notes) == len(build().notes) + 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"subjects": with_row(SUBJECTS, 2, 9, 0, 61, "f"), "duplicates": "drop"}, "rows differ: 2"),
        (
            {"visits": VISITS.assign(sbp=[120, 124, 131, "<5", 138, 150])},
            r"column sbp .*<5 \(id 2\).*missing=",
        ),
        ({"visits": VISITS.assign(sbp=[120, 124, 131, np.inf, 138, 150])}, r"column sbp .*inf \(id 2\)"),
        ({"subjects": SUBJECTS.assign(age=[50, 61, ">89", 55])}, r"column age .*>89 \(id 3\).*C\(age\)"),
        ({"subjects": SUBJECTS.assign(sex=list("mfFm"))}, "column sex .* differ only in case"),
        ({"subjects": SUBJECTS.assign(cvd=[1, None, 1, None])}, "only events, and is empty for id 2, 4"),
        ({"subjects": SUBJECTS.assign(cvd=0)}, "column cvd has no events"),
        ({"subjects": SUBJECTS.assign(age=np.nan)}, "column age has no values"),
        ({"visits": VISITS.assign(pid=[1, 1, None, 2, 2, 3])}, "no id in data row 3"),
        (
            {"visits": LONG.assign(cvd=[0, 0, 1, 0, 0, 1, 0]), "subjects": None},
            "column cvd .* changes within id 1",
        ),
        ({"visits": LONG, "subjects": None, "event_time": ["year"]}, "year is given two roles"),
        ({"event_value": [2]}, "column cvd holds only 0, 1"),
        ({"hazard": "agee"}, "no column 'agee' for hazard.*Did you mean age"),
        ({"hazard": "year"}, "year is the time of a visit"),
        ({"mean": "cvd"}, "cvd, which is the event"),
    ],
)
def test_other_faults_name_the_column(changes, message):
    with pytest.raises(InputError, match=message):
        build(**changes)


def test_faults_in_several_columns_are_reported_together():
    with pytest.raises(InputError, match=r"column cvd .*\ncolumn age"):
        build(subjects=SUBJECTS.assign(cvd=[1, 2, 1, 2], age=[50, "?", 72, 55]))


def test_a_changing_covariate_is_no_baseline_until_declared():
    long = LONG.assign(age=LONG.age + LONG.year.fillna(0)).iloc[::-1]
    with pytest.raises(InputError, match=r"column age .* changes within id 1, 2.*time_varying=\[age\]"):
        build(long, None)
    assert build(long, None, hazard="sex").cohort.visits.age.tolist() == [50, 52, 54, 61, 65, 72]
    cohort = build(long, None, time_varying=["age"]).cohort
    assert cohort.visits.age.tolist() == [50, 52, 54, 61, 65, 72]
    assert cohort.subjects.age.tolist() == [50, 61, 72, 55]


def test_a_covariate_that_differs_between_the_tables_is_not_picked_silently():
    visits = VISITS.assign(age=[50, 52, 54, 61, 65, 72])
    with pytest.raises(InputError, match="column age is in both tables, and they differ for id 1, 2"):
        build(visits)
    assert_clean(build(visits, mean="").cohort)


def test_dates_count_from_the_origin():
    visits, subjects = dated(VISITS, "year"), dated(SUBJECTS, "years").assign(entry=ENTRY.to_numpy())
    assert_clean(build(visits, subjects, origin="entry").cohort)
    assert_clean(build(visits.astype(str), subjects.astype(str), origin="entry").cohort)
    in_days = build(visits, subjects, origin="entry", time_unit="days").cohort
    assert in_days.subjects.event_time.tolist() == [1461, 2922, 1461, 4383]
    with pytest.raises(InputError, match=r"no date for id 4.*origin="):
        build(visits, subjects)
    assert build(visits, subjects.head(3)).cohort.subjects.event_time.tolist() == [4, 8, 4]


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%y %H:%M", "%d%b%Y %H"])
def test_dates_in_other_forms_and_units_among_dates_must_be_stated(form):
    visits = dated(VISITS, "year")
    visits["year"] = visits.year.dt.strftime(form)
    with pytest.raises(InputError, match=r"column year .*date_format="):
        build(visits)
    with pytest.raises(InputError, match=r"column years .*time_unit="):
        build(visits, date_format=form)
    assert_clean(build(visits, date_format=form, time_unit="years").cohort)


def test_ages_count_from_a_numeric_origin():
    visits = VISITS.assign(year=LONG.dropna().eval("age + year"))
    subjects = SUBJECTS.assign(years=SUBJECTS.eval("age + years"))
    assert_clean(build(visits, subjects, origin="age").cohort)


def test_users_columns_with_our_names_are_kept_apart():
    subjects = SUBJECTS.assign(time=["am", "full time", "am", "am"], event=[3, 1, 4, 1], id=[9, 8, 7, 5])
    data = build(subjects=subjects, mean="year + time", hazard="event + id")
    own = data.cohort.subjects
    assert (own.id.tolist(), own.event.tolist()) == ([1, 2, 3, 4], [1, 0, 1, 0])
    assert own[data.names.inward["event"]].tolist() == [3, 1, 4, 1]
    inward = data.names.inward
    assert data.names.term(f"time:{inward['time']}=full time") == "year:time=full time"


def test_time_in_a_formula_is_the_visit_time_unless_it_is_the_follow_up():
    assert build(mean="time").names.term("time") == "time"
    with pytest.raises(InputError, match=r"time, which is the follow-up time.*visit is year"):
        build(subjects=SUBJECTS.rename(columns={"years": "time"}), event_time=["time"], mean="time")
    both = VISITS.rename(columns={"year": "time"}), SUBJECTS.rename(columns={"years": "time"})
    assert_clean(build(*both, time="time", event_time=["time"], mean="age + time").cohort)


def test_each_marker_may_have_its_own_event():
    subjects = SUBJECTS.assign(end=[2, 9, 1, 3], died=["yes", "no", "no", "no"])
    options = {"markers": ["sbp", "hdl"], "event_time": ["years", "end"], "event": ["cvd", "died"]}
    cohort = build(VISITS.assign(hdl=1.0), subjects, after_event="drop", **options).cohort
    np.testing.assert_array_equal(cohort.outcome("hdl"), [[2, 9, 1, 3], [1, 0, 0, 0]])
    assert cohort.visits[["sbp", "hdl"]].count().tolist() == [6, 5]


def many_subjects(**first):
    rng = np.random.default_rng(0)
    columns = {"sbp": rng.normal(130, 20, 60), "age": rng.normal(55, 6, 60), "change": rng.normal(0, 5, 60)}
    frame = pd.DataFrame({"pid": range(60), "year": 0, "years": 5, "cvd": [0, 1] * 30, **columns})
    frame.loc[0, list(first)] = list(first.values())
    return frame


@pytest.mark.parametrize(("name", "code"), [("sbp", -99), ("sbp", 999), ("age", -9), ("change", -999)])
def test_a_code_for_missing_is_not_fitted_as_a_value(name, code):
    frame = many_subjects(**{name: code})
    with pytest.raises(
        InputError, match=rf"column {name} has {code} in 1 row \(id 0\).*missing.{name}=\[{code}\]"
    ):
        build(frame, None, hazard="age + change")
    layout = Layout(id="pid", time="year", markers=["sbp"], event_time=["years"], event=["cvd"])
    read = assemble(frame, None, layout, {"hazard": ["age + change"]}, {"missing": [code]})
    assert len(read.cohort.visit_subject) == 59


def test_nines_among_the_other_values_are_values():
    assert (
        build(many_subjects(sbp=99, age=99, change=-9), None, hazard="age + change").cohort.n_subjects == 60
    )


def test_ids_written_two_ways_are_shown_side_by_side():
    with pytest.raises(InputError, match=r"lacks: 001, .* like 1, 2, 3.* the same way"):
        build(VISITS.assign(pid=VISITS.pid.map("{:03d}".format)), unmatched="drop")
