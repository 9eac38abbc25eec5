"""Cox regressions with causes, late entry, strata and covariates that change, against lifelines."""

import numpy as np
import pandas as pd
import pytest
from estimators.cohorts import awkward
from estimators.oracles import assert_matches
from lifelines import CoxPHFitter, CoxTimeVaryingFitter

from simstudy.estimators.general import two_stage
from simstudy.estimators.last_value import last_value
from simstudy.estimators.two_stage import mixed_model, naive

HAZARD = "x + strata(site)"
CLOSELY = {"move": 1e-4, "se": 1e-4}


def by_lifelines(rows, code, names):
    """`rows` have start, stop, event, site and the columns that `names` gives the parameters of."""
    rows = rows[["start", "stop", "event", "site", *names]].assign(event=rows.event == code)
    fitter = CoxTimeVaryingFitter().fit(
        rows,
        event_col="event",
        start_col="start",
        stop_col="stop",
        strata="site",
        fit_options={"precision": 1e-10, "r_precision": 1e-13},
    )
    return {names[column]: (fitter.params_[column], fitter.standard_errors_[column]) for column in names}


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("estimator", [naive, mixed_model])
def test_two_stages_on_steady_features(estimator, ties):
    data = awkward(ties=ties)
    fit = estimator(data, marker="a", hazard=HAZARD)
    rows = (
        data.subjects.assign(**fit.subjects).dropna().rename(columns={"entry": "start", "event_time": "stop"})
    )
    for cause, code in data.causes.items():
        names = {"level": f"alpha_0[{cause}]", "sigma": f"alpha_sigma[{cause}]", "x": f"gamma[{cause},x]"}
        assert_matches(fit, by_lifelines(rows, code, names), **CLOSELY)


def test_a_lifelines_second_stage_gets_the_entry_times():
    data = awkward(causes=False)
    fit = naive(data, marker="a", second_stage="CoxPHFitter")
    rows = data.subjects.assign(**fit.subjects).dropna()[["entry", "event_time", "event", "level", "sigma"]]
    theirs = CoxPHFitter().fit(rows, "event_time", "event", entry_col="entry")
    assert_matches(fit, {"alpha_0": (theirs.params_["level"], theirs.standard_errors_["level"])}, 1e-3, 1e-3)


@pytest.mark.parametrize("ties", [False, True])
def test_the_last_value_carried_forward(ties):
    data = awkward(ties=ties)
    visits = data.visits.assign(
        b=data.visits.groupby("id").b.ffill(), stop=data.visits.groupby("id").time.shift(-1)
    )
    rows = visits.merge(data.subjects).rename(columns={"time": "start"})
    rows = rows.assign(event=rows.event * rows.stop.isna(), stop=rows.stop.fillna(rows.event_time)).dropna()
    fit = last_value(data, hazard=HAZARD)
    for cause, code in data.causes.items():
        names = {"a": f"alpha_value[{cause},a]", "b": f"alpha_value[{cause},b]", "x": f"gamma[{cause},x]"}
        assert_matches(fit, by_lifelines(rows, code, names), **CLOSELY)


@pytest.mark.parametrize(("mean", "size", "ties"), [("", 1000, False), ("dose", 100, False), ("", 100, True)])
def test_two_stages_on_the_predicted_current_value(mean, size, ties):
    """The largest has enough events for its risk sets to be interpolated."""
    data = awkward(size, causes=False, ties=ties)
    data.subjects["site"] = "a" if size > 100 else data.subjects["site"]
    fit = two_stage(
        data, markers="a", mean=mean, hazard="x" if size > 100 else HAZARD, association=["value", "slope"]
    )

    subjects = data.subjects.assign(**fit.subjects)
    times = np.unique(subjects.event_time[subjects.event == 1])
    rows = pd.DataFrame({"start": np.append(0, times[:-1]), "stop": times}).merge(subjects, how="cross")
    rows = rows[(rows.entry < rows.stop) & (rows.stop <= rows.event_time)]
    rows = rows.assign(
        event=rows.event * (rows.stop == rows.event_time), value=rows.level + rows.slope * rows.stop
    )
    if mean:
        rows = pd.merge_asof(
            rows,
            data.visits.sort_values("time"),
            left_on="stop",
            right_on="time",
            by="id",
            allow_exact_matches=False,
        )
        rows["value"] += fit.estimates["beta[dose]"].estimate * rows.dose
    names = {"value": "alpha_value", "slope": "alpha_slope", "x": "gamma[x]"}
    assert_matches(fit, by_lifelines(rows, 1, names), **CLOSELY)
