"""What only thousands of draws or replicates can show."""

import gc
import runpy
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
from estimators.cohorts import SHORT_CHAINS, SLOPE_MODEL, SLOPES, one_marker
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy.stats import skew

import simstudy
from simstudy.estimators.joint import joint_model

pytestmark = pytest.mark.slow


def plain_posterior(data, draws):
    """JM2 with every random effect sampled, by the model that the benchmarks take as their baseline."""
    model = runpy.run_path(Path(__file__).parents[2] / "benchmarks/baselines/plain_numpyro.py")["model"]
    sbp, years, event = data.visits.groupby("id").sbp, *data.outcome()
    cuts = np.r_[0, np.quantile(years[event == 1], np.arange(1, 15) / 15), np.inf]
    exposure = np.clip(years[:, None] - cuts[:-1], 0, np.diff(cuts))
    events = np.bincount(np.searchsorted(cuts, years[event == 1]) - 1)
    columns = sbp.size(), sbp.mean(), sbp.var(ddof=0) * sbp.size(), event, exposure, events
    start = {"mu": np.array([120.0, 2]), "tau": np.array([15, 0.5]), "rho": 0.0, "alpha": np.zeros(2)}
    start |= {"log_hazard": np.log(events / exposure.sum(0)), "level": sbp.mean().to_numpy()}
    kernel = NUTS(model, target_accept_prob=0.95, init_strategy=init_to_value(values=start))
    mcmc = MCMC(kernel, num_warmup=1500, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(1), *(np.asarray(column, float) for column in columns))
    sites = mcmc.get_samples()
    names = ["beta[Intercept]", "mu_sigma", "tau_0", "tau_sigma", "alpha_0", "alpha_sigma", "rho"]
    table = np.column_stack([sites[site] for site in ("mu", "tau", "alpha", "rho")])
    return dict(zip(names, table.T, strict=True))


def test_nuts_agrees_with_the_plain_model_where_the_posterior_is_skewed():
    """Each side has thousands of effective draws, so a false alarm is rarer than 1 in 1000."""
    data = one_marker(n_subjects=100, truncate=True).data
    plain, normal = plain_posterior(data, 20_000), joint_model(data, intervals=15).estimates
    fit = joint_model(data, np.random.default_rng(1), intervals=15, inference={"name": "nuts", "draws": 5000})
    misses = []
    for name, draws in plain.items():
        ours, sd, limits = fit.estimates[name], draws.std(), np.quantile(draws, [0.025, 0.975])
        gaps = (np.array([ours.estimate, ours.lower, ours.upper]) - [draws.mean(), *limits]) / sd
        misses.append(abs(normal[name].estimate + np.array([-1.96, 1.96]) * normal[name].se - limits) / sd)
        print(
            name, f"skew {skew(draws):.2f}, SD ratio {ours.se / sd:.3f}", gaps.round(3), misses[-1].round(2)
        )
        assert ours.se == pytest.approx(sd, rel=0.1), name
        assert (np.abs(gaps) < [0.15, 0.3, 0.3]).all(), name
    assert np.max(misses) > 0.3  # the normal approximation would not pass


def test_memory_is_flat_over_200_fits_by_nuts():
    inference = {"name": "nuts", **SHORT_CHAINS}
    megabytes = []
    for seeds in (range(20), range(20, 220)):
        for seed in seeds:
            joint_model(
                one_marker(seed, n_subjects=500).data, np.random.default_rng(seed), inference=inference
            )
        gc.collect()
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    print(megabytes)
    assert megabytes[1] - megabytes[0] < 20


def test_jm4_is_unbiased_and_covers():
    """Coverage has an SE of 0.5%, so a false alarm is rarer than 1 in 10,000."""
    study = simstudy.run(
        dgp={"name": "location_scale", "n_subjects": 1500, **SLOPES},
        estimators={"jm4": SLOPE_MODEL | {"baseline": "weibull"}},
        replicates=2000,
        progress=False,
    )
    assert (study.estimates.status == "ok").all()
    for name in ("alpha_0", "alpha_1", "alpha_sigma", "gamma[age]", "gamma[male]"):
        rows = study.estimates[study.estimates.parameter == name]
        bias = (rows.estimate - rows.truth).mean() / rows.estimate.std()
        coverage = rows.truth.between(rows.lower, rows.upper).mean()
        print(name, f"bias {bias:.3f} SD, coverage {coverage:.1%}")
        assert len(rows) == 2000
        assert abs(bias) < 0.1 + 3 / np.sqrt(2000), name
        assert 0.92 <= coverage <= 0.98, name
