"""A study as its report shows it: the chosen rows, in the chosen order, under their labels."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy import measures
from simstudy.contract import InputError, Setting
from simstudy.measures.groups import matching
from simstudy.plan import LABEL
from simstudy.report.options import COUNTS, Options, setting_text
from simstudy.report.text import Text, join, symbol, text
from simstudy.store import Results

#: A value of each of some dimensions.
Key = tuple[str, ...]

HEADINGS = {
    LABEL: "Condition",
    "estimator": "Method",
    "parameter": "Parameter",
    "measure": "Measure",
    "truth": "True",
    "n_ok": "Fits",
    "n_failed": "Failed",
    "mean": "Mean",
    "bias": "Bias",
    "relative_bias": "Relative bias",
    "sd": "Empirical SD",
    "mse": "MSE",
    "rmse": "RMSE",
    "model_se": "Model SE",
    "relative_se_error": "Error in SE (%)",
    "coverage": "Coverage",
    "bias_eliminated_coverage": "Bias-eliminated coverage",
    "ci_width": "Interval width",
    "power": "Power",
    "relative_precision": "Precision gain (%)",
    "median": "Median",
    "mean_se": "Mean SE",
    "total_mse": "Total MSE",
    "median_bias": "Median bias",
    "mae": "Mean absolute error",
    "median_ae": "Median absolute error",
    "time": "Seconds",
}
_INFERENCE = {"ml": "maximum likelihood", "bayes": "Bayesian", "nuts": "Bayesian, by NUTS"}


def summary_of(results: Results, options: Options) -> pd.DataFrame:
    """What summary.csv holds. After the parameters and their groups come the scores, whose `mean` counts."""
    estimates, keys, config = results.estimates, results.keys, results.config
    refuse = (
        set(options.groups) & {*estimates["parameter"].unique(), *_score_names(results)}
        if options.groups
        else ()
    )
    if refuse:
        raise InputError(f"the group {min(refuse)} has the name of a parameter or a score. Rename it.")
    settings = keys, config["level"], config.get("reference"), options.mcse_formulas
    summary = measures.summarise(estimates, *settings, results.own_measures, options.groups)
    if results.scores.empty:
        return summary
    scores = measures.summarise(measures.scores_as_estimates(results.scores, estimates, keys), *settings)
    return pd.concat([summary, scores], ignore_index=True)


def _score_names(results: Results) -> list[str]:
    return [] if results.scores.empty else list(results.scores["score"].unique())


class View:
    """In its frames the swept keys, `estimator` and `parameter` are text, as categories in display order."""

    def __init__(
        self, results: Results, summary: pd.DataFrame, options: Options, of_scores: bool = False
    ) -> None:
        self.results, self.options, self.keys = results, options, list(results.keys)
        self.level: float = results.config.get("level", 0.95)
        self.reference: str | None = results.config.get("reference")
        self.dimensions = [*self.keys, "estimator", "parameter"]
        self.paired = False  # whether `summary` holds differences from the reference
        self.of_scores, self.score_names = of_scores, _score_names(results)
        is_score = summary["parameter"].isin(self.score_names)
        self._score_summary, summary = summary[is_score], summary[~is_score]
        #: Every measure that can be shown, and those of them that the user chose.
        self.measures = [*measures.MEASURES, *COUNTS, *results.own_measures.functions]
        self.measures += [measures.TOTAL_MSE] if measures.TOTAL_MSE in summary else []
        self.chosen_measures = [name for name in options.measures or () if name in self.measures]
        self.available = {name: _as_text(summary[name])[1] for name in self.dimensions}
        self.available["parameter"] = [name for name in self.available["parameter"] if name] or [""]
        # A scenario's options outlive changes to its sweep and estimators, so absent names are passed over.
        self.values = {
            name: [value for value in options.choices.get(name, ()) if value in values] or values
            for name, values in self.available.items()
        }
        parameters = sorted(self.available["parameter"], key=lambda name: name not in options.groups)
        self.values["parameter"] = matching(options.parameters or (), parameters) or parameters
        self.used = self._rows = results.estimates
        # A fit that left out a parameter is counted only where that parameter is shown.
        if (omitted := self._rows["status"] == "omitted").any():
            pooled = (
                options.groups[name].parameters for name in self.values["parameter"] if name in options.groups
            )
            shown = [
                *self.values["parameter"],
                *(name for some in pooled for name in matching(some, parameters)),
            ]
            self.used = self._rows = self._rows[~omitted | self._rows["parameter"].isin(shown)]
        if options.converged_only:
            compared = self.used[self.used["estimator"].isin([*self.values["estimator"], self.reference])]
            self.used = measures.complete_replicates(compared, self.keys)
            names = summary[[*self.dimensions, "truth", "n_failed"]]
            kept = measures.summarise(
                self.used,
                self.keys,
                self.level,
                self.reference,
                options.mcse_formulas,
                results.own_measures,
                options.groups,
            )
            summary = names.merge(kept.drop(columns=["truth", "n_failed"]), "left").fillna({"n_ok": 0})
        # Such as a variance estimated at zero. A method that never gives an interval has no coverage anyway.
        lacking = (summary["n_ok"] - summary["n_intervals"]).where(summary["n_intervals"] > 0, 0)
        summary = summary.assign(n_no_interval=lacking.astype(int))
        self.summary = self.select(self._name_failures(summary)).sort_values(self.dimensions)
        if self.summary.empty:
            raise InputError("No results match the chosen parameters, estimators and conditions together.")

    @cached_property
    def chosen_scores(self) -> list[str]:
        """Scores may be named among the measures or the parameters. A measure's name means the measure."""
        named = [name for name in self.options.measures or () if name not in self.measures]
        return matching([*named, *(self.options.parameters or ())], self.score_names)

    @cached_property
    def shows_parameters(self) -> bool:
        """Whether the user chose anything but scores."""
        options = self.options
        no_measure = options.measures and not set(self.chosen_measures) - set(COUNTS)
        no_parameter = options.parameters and not matching(options.parameters, self.available["parameter"])
        return not (self.chosen_scores and (no_measure or no_parameter))

    @cached_property
    def scores(self) -> View | None:
        """The study's scores, as the parameters of a view of their means."""
        if not self._score_summary["estimator"].isin(self.values["estimator"]).any():
            return None
        results = self.results
        rows = measures.scores_as_estimates(results.scores, results.estimates, self.keys)
        options = replace(self.options, measures=["mean"], parameters=self.chosen_scores, groups={})
        with suppress(InputError):  # there are none in the chosen conditions
            scored = Results(rows, self.keys, results.config, results.provenance)
            return View(scored, self._score_summary, options, of_scores=True)
        return None

    @cached_property
    def differences(self) -> pd.DataFrame | None:
        """The paired differences from the reference, if there is one."""
        if self.reference is None or self.options.differences is False:
            return None
        own, groups = self.results.own_measures, self.options.groups
        paired = self.select(
            measures.paired_differences(self.used, self.keys, self.level, self.reference, own, groups)
        )
        carried = ["relative_precision", "relative_precision_mcse", "n_failed", "n_no_interval"]
        return paired[paired["n_ok"] > 0].merge(self.summary[[*self.dimensions, *carried]])

    def measured(self) -> Results:
        """The results, once they hold every value of the user's measures that this report needs."""
        if self.results.own_measures.functions:
            _ = self.differences
        return self.results

    def showing(self, summary: pd.DataFrame) -> View:
        """The same view, with other numbers in it."""
        other = copy.copy(self)
        other.summary = summary
        return other

    def select(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The chosen rows of a frame of estimates or measures."""
        columns = {}
        for name in (name for name in self.dimensions if name in frame):
            codes, values = _as_text(frame[name])
            chosen = pd.Index(self.values[name])
            columns[name] = pd.Categorical.from_codes(chosen.get_indexer(values)[codes], chosen, ordered=True)
        return frame.assign(**columns).dropna(subset=list(columns))

    def _name_failures(self, summary: pd.DataFrame) -> pd.DataFrame:
        """An estimator that never gave a parameter is shown, empty, under each that the others gave."""
        unnamed = summary["parameter"] == ""
        if not unnamed.any():
            return summary
        parameters = pd.DataFrame({"parameter": self.values["parameter"]})
        spread = summary[unnamed].drop(columns="parameter").merge(parameters, "cross")
        return pd.concat([summary[~unnamed], spread], ignore_index=True).drop_duplicates(self.dimensions)

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """The usable estimates behind `summary`."""
        columns = [*self.dimensions, "replicate", "truth", "estimate", "lower", "upper"]
        return self.select(self.used.loc[self.used["status"] == "ok", columns])

    @cached_property
    def fits(self) -> pd.DataFrame:
        """One row for each fit of a chosen estimator in a chosen condition: whether it `failed`, and whether
        it was usable but `omitted` a parameter that is shown."""
        estimates = self._rows
        fit = measures.group_index(estimates, [*self.keys, "estimator", "replicate"])
        failed = (estimates["status"] != "ok").to_numpy()
        failures_first = np.argsort(~failed, kind="stable")
        rows = np.sort(failures_first[~pd.Index(fit[failures_first]).duplicated()])
        columns = [*self.keys, "estimator", "replicate", "status", "message", "seconds"]
        fits = estimates[columns].iloc[rows]
        omitted = (fits["status"] == "omitted").to_numpy()
        return self.select(fits.assign(failed=failed[rows] & ~omitted, omitted=omitted))

    @cached_property
    def fit_counts(self) -> pd.DataFrame:
        groups = self.fits.groupby([*self.keys, "estimator"], observed=True)
        return groups.agg(
            fits=("failed", "size"), failed=("failed", "sum"), omitted=("omitted", "sum")
        ).reset_index()

    @cached_property
    def varying(self) -> list[str]:
        """The keys that tell the conditions apart. A condition's label stands for the settings it fixes."""
        keys = [key for key in self.keys if key not in self.constant]
        if LABEL not in keys:
            return keys
        within = self.summary.groupby(LABEL, observed=True)
        return [key for key in keys if key == LABEL or within[key].nunique().max() > 1]

    @cached_property
    def constant(self) -> list[str]:
        return [key for key in self.keys if self.summary[key].nunique() == 1]

    @cached_property
    def n_conditions(self) -> int:
        return int(measures.group_index(self.summary, self.keys).max()) + 1

    @property
    def noun(self) -> str:
        return "score" if self.of_scores else "parameter"

    def has(self, measure: str) -> bool:
        return measure in self.summary and bool(self.summary[measure].notna().any())

    def target(self, measure: str) -> float | None:
        """What a faultless method would score, for measures that have such a value."""
        return self.targets.get(measure)

    @cached_property
    def targets(self) -> dict[str, float]:
        centred = ("bias", "median_bias", "relative_bias", "relative_se_error", "relative_precision")
        return dict.fromkeys(centred, 0.0) | dict.fromkeys(
            ("coverage", "bias_eliminated_coverage"), self.level
        )

    def worded(self, names: Sequence[str], default: Text) -> Text:
        """The user's words for the first of these names that has any, and their LaTeX."""
        labels, latex = self.options.labels, self.options.latex
        words = next((text(labels[name]) for name in names if name in labels), default)
        return next((replace(words, latex=latex[name]) for name in names if name in latex), words)

    def heading(self, dimension: str) -> Text:
        """The label of a dimension or a measure."""
        if dimension not in self.keys or dimension == LABEL:
            is_score = self.of_scores and dimension == "parameter"
            return self.worded([dimension], text("Score" if is_score else HEADINGS.get(dimension, dimension)))
        short = dimension.rpartition(".")[2]
        clash = sum(key.rpartition(".")[2] == short for key in self.keys) > 1
        return self.worded([dimension], text(dimension) if clash else symbol(short))

    def label(self, dimension: str, value: str) -> Text:
        """The label of one of a dimension's values."""
        if dimension == "measure":
            return self.heading(value)
        typeset = symbol if dimension == "parameter" else with_minus if dimension in self.keys else text
        if not self.options.labels and not self.options.latex:
            return typeset(value)
        return self.worded([f"{dimension}.{value}", value], typeset(value))

    def describe(self, dimensions: Iterable[str], values: Iterable[str]) -> Text:
        """Such as "α, n = 4"."""
        parts = (
            self.heading(name) + " = " + self.label(name, value)
            if name in self.keys and name != LABEL
            else self.label(name, value)
            for name, value in zip(dimensions, values, strict=True)
        )
        return join(", ", parts)

    def inference(self, default: str = "") -> str:
        """A caption's sentence on the inference. `default` is that of methods with no such setting."""
        config = self.results.config
        if swept := [key for key in self.keys if key.rpartition(".")[2] == "inference"]:
            return (
                f"Inference: as set by {', '.join(swept)} (ml, maximum likelihood; bayes or nuts, Bayesian)."
            )
        users: dict[str, list[str]] = {}
        for estimator in self.values["estimator"]:
            kind = _inference_of(config.get("estimators", {}).get(estimator) or {}, default)
            users.setdefault(kind, []).append(self.label("estimator", estimator).plain)
        own = users.pop("", [])
        if not users:
            return "Inference: each method's own."
        if len(users) == 1 and not own:
            return f"Inference: {next(iter(users))}."
        return f"Inference: {'; '.join(f'{kind} ({_listed(names)})' for kind, names in users.items())}."

    def failure_note(self, where: Mapping[str, Sequence[str]] | None = None) -> Text:
        """How many fits failed, among these values of the keys and `estimator`."""
        counts = _among(self.fit_counts, where)
        note = text(f"Failed fits: 0 of {counts['fits'].sum():,}.")
        if counts["failed"].any():
            note = "Failed fits, left out of the measures: " + self._tally(counts, "failed", "fits")
        if counts["omitted"].any():
            note += f" Usable fits that left out a {self.noun}: " + self._tally(counts, "omitted", "fits")
        return note

    def interval_note(self, where: Mapping[str, Sequence[str]] | None = None) -> Text:
        """How many usable estimates have no interval, for the parameters at which some have none."""
        rows = _among(self.summary, where)
        lacking = rows.groupby(["estimator", "parameter"], observed=True)["n_no_interval"].transform("sum")
        if not lacking.any():
            return text("")
        tally = self._tally(rows[lacking > 0], "n_no_interval", "n_ok")
        return "Estimates with no interval, left out of coverage and power: " + tally

    def _tally(self, counts: pd.DataFrame, part: str, whole: str) -> Text:
        totals = counts.groupby("estimator", observed=True)[[part, whole]].sum().astype(int)
        parts = [
            self.label("estimator", name) + f", {some:,} of {total:,}"
            for name, some, total in totals.itertuples()
            if some
        ]
        return join("; ", parts) + "."


def _among(frame: pd.DataFrame, where: Mapping[str, Sequence[str]] | None) -> pd.DataFrame:
    for name, values in (where or {}).items():
        frame = frame[frame[name].isin(values)] if name in frame else frame
    return frame


def with_minus(value: str) -> Text:
    """Text in which a negative number has a minus sign, not a hyphen."""
    typeset = text(re.sub(r"^-(?=[\d.]+(e[-+]?\d+)?$)", "−", value))
    return Text(**{**vars(typeset), "plain": text(value).plain})


def count_range(counts: pd.Series) -> str:
    low, high = int(counts.min()), int(counts.max())
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _as_text(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the column's distinct values, and those values as text."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    merged, names = pd.factorize(pd.Index([setting_text(value) for value in values], dtype=object))
    return merged[codes], list(names)


def _inference_of(settings: Mapping[str, Setting], default: str) -> str:
    inference = settings.get("inference") or default
    name = inference.get("name", "") if isinstance(inference, Mapping) else inference
    return _INFERENCE.get(name, name)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 8 else f"{len(names)} methods"
