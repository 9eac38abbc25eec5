"""Simulated cohorts to try `fit` on."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from simstudy import outputs
from simstudy.ambulatory.monitor_export import monitor_export
from simstudy.contract import Settings
from simstudy.dgp.joint import joint
from simstudy.dgp.location_scale import location_scale
from simstudy.dgp.multimarker import multimarker
from simstudy.dgp.settings import Subjects
from simstudy.kinds import Seed

COVARIATES = {"age": {"mean": 54, "sd": 6}, "sex": {"levels": ["f", "m"], "shares": [0.55, 0.45]}}
COLUMNS = {"time": "year", "event_time": "years", "event": "cvd"}


def example(
    out: str | os.PathLike[str] | None = None,
    n_subjects: Subjects = 1500,
    seed: Seed = 1,
) -> dict[str, pd.DataFrame]:
    """Six tables, written to `out` as CSV files if it is given.

    `visits` and `subjects` are a cohort with blood pressures. `lipids` is another, as one long table.
    `ambulatory` is a trial's 24-hour recordings, as a monitor exports them. `competing_visits` and
    `competing_subjects` are a cohort with delayed entry and two causes. `n_subjects` is the size of the
    three cohorts, and `seed` fixes the draws.

    >>> import simstudy
    >>> len(simstudy.example(n_subjects=200)["subjects"])
    200
    """
    rng = np.random.default_rng(seed)
    design: Settings = {
        "n_subjects": n_subjects,
        "truncate": True,
        "gap_sd": 0.2,
        "dropout": 0.05,
        "censoring_rate": 0.01,
    }
    design |= {"covariates": COVARIATES, "missing_rate": 0.03, "mean": "age + time", "hazard": "age + sex"}
    pressures = location_scale(
        rng, **design, n_measurements=6, last_visit=15, mu_0=95, beta={"age": 0.5, "time": 0.3},
        gamma={"age": 0.05, "sex=m": 0.4}, typical_risk=0.25,
    ).data  # fmt: skip
    lipids = multimarker(
        rng, **design, n_measurements=4, last_visit=9, markers=["log_tg", "log_hdl", "log_tc"],
        beta={"Intercept": [4.2, 3.8, 5.1], "age": [0.005, 0.002, 0.003], "time": [-0.005, 0.014, 0.003]},
        sigma=[0.28, 0.12, 0.12], d=[0.4, 0.22, 0.16], rho=[-0.5, 0.4, 0.2], theta=[-0.4, 0.9, -0.8],
        events="one", xi={"Intercept": 6.2, "age": -0.05, "sex=m": -0.4}, alpha=1.3,
        censoring="administrative", follow_up=12,
    ).data  # fmt: skip
    tables = {
        "visits": pressures.visits,
        "subjects": pressures.subjects,
        "lipids": lipids.visits.merge(lipids.subjects, on="id", how="right"),
    }
    places = {"year": 3, "age": 0, "sbp": 1} | dict.fromkeys(lipids.markers, 3)
    tables = {name: table.rename(columns=COLUMNS).round(places) for name, table in tables.items()}
    tables["ambulatory"] = monitor_export(rng)
    tables |= _competing(rng, n_subjects)
    for name in ("subjects", "lipids", "competing_subjects"):  # rounded up, so that no visit comes after it
        tables[name]["years"] = np.ceil(tables[name]["years"] * 1000) / 1000
    if out is not None:
        with outputs.writing(Path(out).expanduser(), "example", refuse=True) as stage:
            for name, table in tables.items():
                table.to_csv(stage / f"{name}.csv", index=False)
    return tables


def _competing(rng: np.random.Generator, n_subjects: int) -> dict[str, pd.DataFrame]:
    """Time is years since a diagnosis, and subjects join up to five years after it."""
    cohort = joint(
        rng, n_subjects=n_subjects, markers=["sbp"], entry=[0, 5], causes={"cvd": 1, "other": 2}, gap_sd=0.2,
        covariates={"smoker": {"levels": [0, 1], "shares": [0.7, 0.3]}}, association=["value", "variability"],
        beta={"Intercept": 130, "time": 0.6}, tau_0=14, tau_1=0.8, sigma=8, hazard="smoker",
        alpha_value={"cvd": 0.03, "other": 0}, alpha_sigma={"cvd": 0.08, "other": 0},
        gamma={"cvd": {"smoker": 0.7}, "other": {"smoker": 0.4}}, event_rate={"cvd": 0.25, "other": 0.15},
    ).data  # fmt: skip
    visits = cohort.visits.rename(columns=COLUMNS).round({"sbp": 1})
    subjects = cohort.subjects.rename(columns=COLUMNS | {"event": "status"})
    for table, name in ((visits, "year"), (subjects, "entry")):  # rounded down, to stay before the end
        table[name] = np.floor(table[name] * 1000) / 1000
    return {"competing_visits": visits, "competing_subjects": subjects}
