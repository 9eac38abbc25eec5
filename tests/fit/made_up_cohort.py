"""A long table to spoil, and the ways to read it."""

import numpy as np
import pandas as pd

import simstudy
from simstudy.reading.assemble import assemble
from simstudy.reading.layout import Layout


def long_table(n=150, seed=0, readings=1):
    """Yearly visits until the event or censoring, with this many readings at each."""
    rng = np.random.default_rng(seed)
    end = np.minimum(rng.exponential(9, n), 10).round(2) + 0.01
    subjects = pd.DataFrame({"id": range(1, n + 1), "event_time": end, "event": (end < 10).astype(int)})
    subjects = subjects.assign(age=rng.integers(30, 80, n), stage=rng.integers(1, 5, n))
    table = subjects.merge(pd.DataFrame({"time": np.arange(6.0)}), how="cross").query("time < event_time")
    table["sbp"] = rng.normal(125, 14, n)[table.id - 1] + rng.normal(0, 7, len(table))
    table = table.loc[table.index.repeat(readings)].reset_index(drop=True)
    return table.assign(sbp=(table.sbp + rng.normal(0, 4, len(table))).round(1))


def start_stop(table):
    stop = table.groupby("id").time.shift(-1)
    rows = table.assign(stop=stop.fillna(table.event_time), event=table.event * stop.isna())
    return rows.drop(columns="event_time")


def read(table, subjects=None, hazard="", mean="", missing=(), needs_time=True, **layout):
    formulas = {"hazard": [hazard], "mean": [mean]}
    layout = Layout(**{"markers": ["sbp"]} | layout)
    return assemble(table, subjects, layout, formulas, {"missing": missing}, needs_time)


def assert_same(first, second):
    for name in ("visits", "subjects"):
        pd.testing.assert_frame_equal(getattr(first.cohort, name), getattr(second.cohort, name))


def estimates(source, **options):
    result = simstudy.fit(source, **{"markers": "sbp", "estimators": "naive"} | options)
    assert set(result.models.status) == {"ok"}
    return result.estimates.set_index("parameter").estimate
