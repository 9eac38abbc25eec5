"""Running to a precision: how many replicates each condition needs for a target Monte Carlo SE."""

import math

import pandas as pd

from simstudy.api.results import StudyResults
from simstudy.contract import InputError, Settings
from simstudy.kinds import refuse_unknown
from simstudy.measures import PROPORTIONS
from simstudy.measures.groups import matching
from simstudy.plan import Plan
from simstudy.study.progress import tell
from simstudy.study.stored import key_columns

MARGIN = 1.05  # aim a little past the target, as the Monte Carlo SE is itself an estimate
GROWTH = 10  # the most that one round multiplies a condition's replicates by


def check_precision(config: Settings) -> None:
    target = config["precision"]
    if target["mcse"] is None and (target["measure"] != "bias" or target["parameter"] or target["estimator"]):
        raise InputError("precision needs precision.mcse, the largest Monte Carlo SE to allow.")
    if target["mcse"] is not None and target["max_replicates"] < config["replicates"]:
        raise InputError(
            f"precision.max_replicates is below the {config['replicates']} replicates to start with."
        )


def replicates_needed(results: StudyResults, plan: Plan, replicates: list[int]) -> list[int] | None:
    """Each condition's replicates for the next round, or None if all are precise enough or at the cap."""
    target = plan.config["precision"]
    if target["mcse"] is None:
        return None
    worst = _worst_mcse(results, plan, target)
    needed = []
    for count, mcse in zip(replicates, worst, strict=True):
        growth = GROWTH if count == 1 else min(GROWTH, MARGIN * (mcse / target["mcse"]) ** 2)
        short = count == 1 or mcse > target["mcse"]
        needed.append(min(math.ceil(count * growth), target["max_replicates"]) if short else count)
    if needed != replicates:
        return needed
    if all(map(math.isnan, worst)):
        tell(f"No replicates were added: this study gives no Monte Carlo SE for {target['measure']}.")
    elif missed := [mcse for mcse in worst if not mcse <= target["mcse"]]:
        tell(
            f"{len(missed)} of {len(worst)} conditions did not reach the precision: the Monte Carlo SE of "
            f"{target['measure']} is up to {pd.Series(missed).max():.3g}. Raise precision.max_replicates."
        )
    return None


def _worst_mcse(results: StudyResults, plan: Plan, target: Settings) -> list[float]:
    summary, scores = results.summary, list(results.scores["score"].unique()) if len(results.scores) else []
    if f"{target['measure']}_mcse" not in summary:  # a score, whose mean counts
        known = [name.removesuffix("_mcse") for name in summary if name.endswith("_mcse")]
        refuse_unknown("a measure or a score", [target["measure"]], [*known, *scores], "precision.measure=")
        target = target | {"measure": "mean", "parameter": target["measure"]}
    elif target["parameter"] is None:
        summary = summary[~summary["parameter"].isin(scores)]
    for column in ("estimator", "parameter"):
        if target[column] is not None:
            names = list(summary[column].unique())
            chosen = matching([target[column]], names) or [target[column]]
            refuse_unknown("in this study", chosen, names, f"precision.{column}=")
            summary = summary[summary[column].isin(chosen)]
    mcse = summary[f"{target['measure']}_mcse"]
    if target["measure"] in PROPORTIONS:  # at 0% or 100% the usual formula claims perfection
        mcse = mcse.mask(mcse == 0, 1 / summary["n_ok"])
    if not plan.keys:
        return [mcse.max()]
    worst = summary[plan.keys].assign(_mcse=mcse).groupby(plan.keys, as_index=False).max()
    return pd.DataFrame(key_columns(plan)).merge(worst, how="left", on=plan.keys)["_mcse"].tolist()
