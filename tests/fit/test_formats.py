"""One table in every format: categories, value labels, dates, and the layouts of other software."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from fit.made_up_cohort import assert_same, estimates, long_table, read, start_stop
from hypothesis import given, settings
from hypothesis import strategies as st

from simstudy import InputError
from simstudy.cli import main
from simstudy.reading import cells
from simstudy.reading.files import read_table

TABLE = long_table()
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
STAGES = {1: "mild", 2: "moderate", 3: "bad", 4: "awful"}


@pytest.fixture(params=["dta", "sav"])
def labelled(request, tmp_path):
    def write(table=TABLE, **labels):
        path = tmp_path / f"t.{request.param}"
        WRITERS[request.param](table, path, variable_value_labels=labels)
        return path

    return write


def with_indicators(table, column, levels):
    """The fit to a factor, from indicators made by hand."""
    indicators = {f"is_{place}": (table[column] == own) * 1 for place, own in enumerate(levels) if place}
    return estimates(table.assign(**indicators), hazard=["age", *indicators]).to_numpy()


@settings(max_examples=12, deadline=None)
@given(
    levels=st.one_of(
        st.lists(st.integers(-3, 12), min_size=2, max_size=4, unique=True),
        st.lists(st.sampled_from([0.1, 0.5, 1.0, 2.5]), min_size=2, max_size=4, unique=True),
        st.permutations(["low", "mid", "high"]),
    ),
    types=st.fixed_dictionaries(
        {
            "id": st.sampled_from(["int32", "float64", "str", "category"]),
            "time": st.sampled_from(["int16", "float32", "category"]),
            "sbp": st.sampled_from(["float32", "float64", "str"]),
            "event": st.sampled_from(["int8", "bool", "float64", "category"]),
            "age": st.sampled_from(["int8", "float32", "str"]),
        }
    ),
)
def test_every_format_gives_the_same_fit(tmp_path_factory, levels, types):
    folder = tmp_path_factory.mktemp("formats")
    table = long_table(60).round({"sbp": 0})  # which single precision holds exactly
    table["x"] = np.array(levels)[table.id % len(levels)]
    expected = with_indicators(table, "x", levels)
    names = [f"gamma[x={level:g}]" if not isinstance(level, str) else f"gamma[x={level}]" for level in levels]

    def check(source, hazard):
        found = estimates(source, hazard=f"age + {hazard}")
        np.testing.assert_allclose(
            found[["alpha_0", "alpha_sigma", "gamma[age]", *names[1:]]], expected, 1e-6
        )

    typed = table.astype(types)
    ordered = typed.assign(x=pd.Categorical(table.x, levels))
    check(ordered, "x")
    flat = typed.astype({name: "int32" for name, kind in types.items() if kind == "category"})
    flat.to_csv(folder / "t.csv", index=False)
    ordered.to_parquet(folder / "t.parquet")
    flat.astype({"sbp": str}).to_excel(folder / "t.xlsx", index=False)
    for suffix, write in WRITERS.items():
        write(flat, folder / f"t.{suffix}")
    for path in folder.iterdir():
        check(path, f"C(x, {levels[0]!r})")
    labels = {code + 1: name[8:-1] for code, name in enumerate(names)}
    for suffix in ("dta", "sav"):
        coded = flat.assign(x=ordered.x.cat.codes + 1)
        WRITERS[suffix](coded, folder / f"l.{suffix}", variable_value_labels={"x": labels})
        check(folder / f"l.{suffix}", "x")


@pytest.mark.parametrize("levels", [[3, 9, 1, 2], ["c", "unknown", "a", "b"]])
def test_missing_leaves_the_levels_in_their_order(levels):
    table = TABLE.assign(x=pd.Categorical.from_codes(TABLE.stage - 1, levels))
    kept = [levels[0], *levels[2:]]
    found = estimates(table, hazard="age + x", missing=[levels[1]])
    np.testing.assert_allclose(found, with_indicators(table[table.x != levels[1]], "x", kept))


@pytest.mark.parametrize(
    ("labels", "hazard", "plain", "terms"),
    [
        (STAGES, "stage", "C(stage)", ["stage=moderate", "stage=bad", "stage=awful"]),
        (STAGES, 'C(stage, "bad")', "C(stage, 3)", ["stage=mild", "stage=moderate", "stage=awful"]),
        (STAGES, "C(stage, 3)", "C(stage, 3)", ["stage=1", "stage=2", "stage=4"]),
        (STAGES, "I(stage)", "stage", ["I(stage)"]),
        (STAGES, 'I(stage == "bad")', "I(stage == 3)", ["I(stage == 'bad')"]),
        ({-9: "refused"}, "stage", "stage", ["stage"]),
        ({1: "least", 4: "most"}, "stage", "stage", ["stage"]),
        ({1: "least", 4: "most"}, "C(stage)", "C(stage)", ["stage=2", "stage=3", "stage=most"]),
        (STAGES | {3: "x", 4: "x"}, "stage", "C(stage)", ["stage=moderate", "stage=x (3)", "stage=x (4)"]),
    ],
)
def test_labels_only_name_the_codes(labelled, labels, hazard, plain, terms):
    found = estimates(labelled(stage=labels), hazard=hazard)
    np.testing.assert_allclose(found, estimates(TABLE, hazard=plain))
    assert list(found.index[2:]) == [f"gamma[{term}]" for term in terms]


def test_a_factor_is_not_also_a_number_without_saying_so(labelled):
    with pytest.raises(InputError, match=r"Write C\(stage\) where it is a factor"):
        read(labelled(stage=STAGES), hazard="stage", mean="I(stage^2)")
    both = read(labelled(stage={1: "least"}), hazard="C(stage)", mean="stage")
    assert both.cohort.subjects.stage.dtype == float
    assert any("labelled values 1 (least)" in note for note in both.notes)


@pytest.mark.parametrize("missing", [[-1, 4], ["Not done", "AWFUL"], {"sbp": "not done", "stage": 4}])
def test_missing_takes_codes_or_labels(labelled, missing):
    lost = TABLE.index % 9 == 0
    path = labelled(
        TABLE.assign(sbp=TABLE.sbp.mask(lost, -1), time=TABLE.time / 10), sbp={-1: "Not done"}, stage=STAGES
    )
    cohort = read(path, hazard="stage", missing=missing, confirmed=["time"]).cohort
    kept = TABLE[~lost & (TABLE.stage != 4)]
    assert cohort.visits.sbp.tolist() == kept[kept.id.isin(cohort.subjects.id)].sbp.tolist()
    assert list(cohort.subjects.stage.cat.categories) == ["mild", "moderate", "bad"]


@pytest.mark.parametrize(
    ("labels", "event_value"),
    [
        ({0: "Censored", 1: "Died"}, []),
        ({0: "Censored", 1: "Died"}, [1]),
        ({0: "Censored", 1: "Died"}, ["died"]),
        ({2: "No", 1: "Yes"}, []),
        ({5: "Alive", 7: "Dead"}, ["7"]),
        ({1: "Censored", 0: "Died"}, [0]),
    ],
)
def test_a_labelled_event(labelled, labels, event_value):
    path = labelled(TABLE.assign(event=np.array(list(labels))[TABLE.event]), event=labels, id={1: "pilot"})
    assert_same(read(path, event_value=event_value), read(TABLE))


@pytest.mark.parametrize(
    "labels",
    [("Death", "Censored"), ("Not censored", "Censored"), ("Dead", "Not dead"), ("Not alive", "Alive")],
)
def test_a_code_1_labelled_as_censored_is_not_taken_for_the_event(labelled, labels):
    with pytest.raises(InputError, match=rf"1 \({labels[1]}\), so 1 may not be the event"):
        read(labelled(event=dict(enumerate(labels))))
    assert_same(read(labelled(event=dict(enumerate(labels[::-1])))), read(TABLE))


def test_a_column_that_marks_censoring_is_not_taken_for_the_event():
    table = TABLE.assign(CNSR=1 - TABLE.event)
    with pytest.raises(InputError, match=r"1 may not be the event.*event_value=0"):
        read(table, event=["CNSR"])
    assert_same(read(table, event=["CNSR"], event_value=[0]), read(TABLE))


def test_labelled_text_that_spells_numbers_is_a_factor(tmp_path):
    labels = {"stage": {f"0{code}": label for code, label in STAGES.items()}}
    table = TABLE.assign(stage="0" + TABLE.stage.astype(str))
    pyreadstat.write_sav(table, tmp_path / "t.sav", variable_value_labels=labels)
    found = estimates(tmp_path / "t.sav", hazard="stage")
    np.testing.assert_allclose(found, estimates(TABLE, hazard="C(stage)"))
    assert found.index[-1] == "gamma[stage=awful]"


def test_statas_extended_missing_values(tmp_path):
    table = pd.DataFrame({"id": [1, 2, 3], "x": [1.5, "a", "z"]})
    labels = {"x": {"a": "refused"}}
    pyreadstat.write_dta(
        table, tmp_path / "t.dta", missing_user_values={"x": ["a", "z"]}, variable_value_labels=labels
    )
    np.testing.assert_array_equal(read_table(tmp_path / "t.dta", ["id", "x"]).x, [1.5, np.nan, np.nan])


def test_the_softwares_own_missing_values_and_single_precision(tmp_path):
    table = pd.DataFrame({"x": [1.5, 99.0, 999.9]})
    pyreadstat.write_sav(table, tmp_path / "t.sav", missing_ranges={"x": [99]})
    table.astype("float32").to_stata(tmp_path / "t.dta")
    assert read_table(tmp_path / "t.sav", ["x"]).x.tolist() == [1.5, 999.9]
    assert read_table(tmp_path / "t.dta", ["x"], missing=[999.9]).x.dropna().tolist() == [1.5, 99]


@pytest.mark.parametrize(
    ("suffix", "display", "epoch", "unit"),
    [
        *(("dta", display, "1960", "D") for display in ("%td", "%tdnn/dd/YY", "%dM_d,_CY")),
        ("dta", "%tcDDmonCCYY_HH:MM", "1960", "ms"),
        *(("xpt", display, "1960", "D") for display in ("DATE9.", "WORDDATE18.", "YYMMDDN8.", "E8601DA10.")),
        *(("xpt", display, "1960", "s") for display in ("DATETIME20.", "E8601DT19.")),
        *(("sav", display, "1582-10-14", "s") for display in ("ADATE10", "MOYR8", "DATETIME20")),
    ],
)
def test_dates_are_dates_in_any_display_format(tmp_path, suffix, display, epoch, unit):
    dates = np.array(["1955-03-01", "2024-02-29", "NaT"], "datetime64[ms]")
    table = pd.DataFrame({"id": [1, 2, 3], "x": (dates - np.datetime64(epoch)) / np.timedelta64(1, unit)})
    WRITERS[suffix](table, tmp_path / f"t.{suffix}", variable_format={"x": display})
    np.testing.assert_array_equal(read_table(tmp_path / f"t.{suffix}", ["id", "x"]).x, dates)


@pytest.mark.parametrize(
    ("suffix", "display", "value", "expected"),
    [
        ("dta", "%tm", 770, pd.Timestamp("2024-03-01")),
        ("xpt", "TIME5.", 95_400, pd.Timedelta(26.5, "h")),
        ("sav", "TIME8", 30_600, pd.Timedelta(8.5, "h")),
        ("xpt", "BEST12.", 770, 770),
    ],
)
def test_months_and_times(tmp_path, suffix, display, value, expected):
    WRITERS[suffix](
        pd.DataFrame({"x": [value * 1.0]}), tmp_path / f"t.{suffix}", variable_format={"x": display}
    )
    assert read_table(tmp_path / f"t.{suffix}", ["x"]).x[0] == expected


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_keeps_its_last_rows(tmp_path, version):
    table = TABLE.rename(columns={"event_time": "end"}).assign(
        comment=["a long remark" * 9] + [""] * (len(TABLE) - 1)
    )
    pyreadstat.write_xport(table, tmp_path / "t.xpt", file_format_version=version)
    assert_same(read(tmp_path / "t.xpt", event_time=["end"]), read(TABLE))


def in_cp1252(path):
    path.write_bytes(path.read_bytes().replace(b"ZQrich", "Zürich".encode("cp1252")))
    return path


@pytest.mark.parametrize("suffix", ["dta", "sav", "xpt", "csv"])
def test_a_column_that_is_not_used_may_hold_anything(tmp_path, suffix):
    table, path = TABLE.assign(town="ZQrich", when=1e15), tmp_path / f"t.{suffix}"
    if suffix == "csv":
        table.to_csv(path)
    else:
        dated = {"when": {"dta": "%td", "sav": "DATE11", "xpt": "DATE9."}[suffix]}
        titles = {"town": "In ZQrich"} if suffix == "xpt" else None
        WRITERS[suffix](table, path, variable_format=dated, column_labels=titles)
    assert_same(read(in_cp1252(path)), read(TABLE))
    with pytest.raises(InputError, match="encoding=cp1252"):
        read_table(path, ["town"])
    assert read_table(path, ["town"], encoding="cp1252").town[0] == "Zürich"


def test_labels_in_another_encoding_than_the_file_declares(labelled):
    path = in_cp1252(labelled(stage={1: "ZQrich"}))
    with pytest.raises(InputError, match="encoding=cp1252"):
        read_table(path, ["stage"])
    assert cells.labels(read_table(path, ["stage"], encoding="cp1252").stage) == {1: "Zürich"}


def test_an_open_ended_date_is_refused_until_it_is_declared_missing(tmp_path):
    entry = pd.Timestamp("2010-01-01") - pd.Timestamp("1960-01-01")
    days = {name: entry.days + (TABLE[name] * 365).round() for name in ("time", "event_time")}
    table = TABLE.assign(**days)
    table.loc[table.id == 1, "event_time"] = 2_936_549  # 31DEC9999
    pyreadstat.write_xport(table, tmp_path / "t.xpt", variable_format=dict.fromkeys(days, "DATE9."))
    with pytest.raises(InputError, match=r"missing=\[9999-12-31\]"):
        read(tmp_path / "t.xpt")
    assert read(tmp_path / "t.xpt", missing=["9999-12-31"]).dropped.id.tolist() == [1]


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("quote", ['"', ""])
def test_write_table_with_its_row_names(tmp_path, separator, quote):
    remark = r'"said \"no more\" twice"' if quote else "NA"
    lines = [[f"{quote}{name}{quote}" for name in ["remark", *TABLE]]]
    lines += [[f"{quote}{row[0] + 1}{quote}", remark, *map(str, row[1:])] for row in TABLE.itertuples()]
    (tmp_path / "t.txt").write_text("".join(separator.join(line) + "\n" for line in lines))
    assert_same(read(tmp_path / "t.txt", hazard="age"), read(TABLE, hazard="age"))


def test_write_table_without_row_names(tmp_path):
    (tmp_path / "t.txt").write_text('"id" "remark" "x"\n1 "said \\"no more\\"" 2.5\n')
    assert read_table(tmp_path / "t.txt", ["remark", "x"]).to_numpy().tolist() == [['said "no more"', 2.5]]


@pytest.mark.parametrize("content", ["id,x\n1,2,5\n2,3,5\n", "id;x\n1;2;\n2;3;\n", "id x\n1 2 5\n1 3 5\n"])
def test_another_extra_cell_is_not_taken_for_a_row_name(tmp_path, content):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InputError, match="line 2 has 3 cells"):
        read_table(tmp_path / "t.csv", ["id", "x"])


def test_a_spreadsheets_errors_are_missing(tmp_path):
    errors = ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#N/A", "#WERT!"]
    TABLE.assign(sbp=[*errors, *TABLE.sbp[8:]]).to_csv(tmp_path / "t.csv")
    assert read(tmp_path / "t.csv").cohort.visits.sbp.tolist() == TABLE.sbp[8:].tolist()


def test_start_stop_rows_in_any_order_and_with_either_kind_of_event_column():
    rows = start_stop(TABLE).sample(frac=1, random_state=0)
    assert_same(read(rows, hazard="age", event_time=["stop"]), read(TABLE, hazard="age"))
    assert_same(read(rows.assign(event=TABLE.event), event_time=["stop"]), read(TABLE))
    days = {
        name: pd.Timestamp("2020") + pd.to_timedelta(rows[name] * 365.25, "D") for name in ("time", "stop")
    }
    assert_same(read(rows.assign(**days), event_time=["stop"]), read(TABLE))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.drop(1), r"leave a gap for id 1\..*confirmed=\[stop\]"),
        (lambda rows: rows.drop(0), "id 1 have no row from 0.*origin=first_visit"),
        (lambda rows: rows.assign(event=rows.event.mask(rows.index == 0, 1)), "before the last row of id 1"),
        (lambda rows: rows.assign(stop=rows.stop + 0.3), "should have one value for each subject"),
    ],
)
def test_start_stop_rows_that_the_models_cannot_take(spoil, message):
    with pytest.raises(InputError, match=message):
        read(spoil(start_stop(TABLE)), event_time=["stop"])


@pytest.mark.parametrize("marker", ["log(sbp)", "sqrt(sbp + age)", "sbp/10", "scale(sbp)"])
def test_a_transformed_marker_is_the_column_made_by_hand(tmp_path, marker):
    table = TABLE.assign(sbp=TABLE.sbp.mask(TABLE.index == 3))
    table.to_csv(tmp_path / "t.csv")
    by_hand = (table.sbp - table.sbp.mean()) / table.sbp.std() if "scale" in marker else table.eval(marker)
    typed = [f"markers=[{marker}]", "estimators=naive", "figures=false", f"out={tmp_path / 'out'}"]
    main(["fit", f"visits={tmp_path / 't.csv'}", *typed])
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "out/fit.csv").estimate, estimates(table.assign(sbp=by_hand))
    )


def test_a_transform_must_be_defined_and_yields_to_a_column_of_its_name():
    with pytest.raises(InputError, match=r"log\(stage - 1\) is not finite for id .*missing.stage=\[1\]"):
        read(TABLE, markers=["log(stage - 1)"])
    with pytest.raises(InputError, match="sbp, which is the marker"):
        read(TABLE, markers=["log(sbp)"], mean="sbp")
    own = read(TABLE.assign(**{"log(sbp)": TABLE.age}), markers=["log(sbp)"])
    assert own.cohort.visits["log(sbp)"].tolist() == TABLE.age.tolist()
