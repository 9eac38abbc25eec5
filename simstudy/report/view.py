"""A study as its report shows it: the chosen rows, in the chosen order, under their labels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy import measures
from simstudy.contract import InputError, Setting, suggest
from simstudy.kinds import refuse_unknown
from simstudy.plan import LABEL
from simstudy.report.options import Options, setting_text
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
}
_INFERENCE = {"ml": "maximum likelihood", "nuts": "Bayesian, by NUTS"}


class View:
    """In its frames the swept keys, `estimator` and `parameter` are text, as categories in display order."""

    def __init__(self, results: Results, summary: pd.DataFrame, options: Options) -> None:
        self.results, self.options, self.keys = results, options, list(results.keys)
        self.level: float = results.config.get("level", 0.95)
        self.reference: str | None = results.config.get("reference")
        self.dimensions = [*self.keys, "estimator", "parameter"]
        self.available = {name: _as_text(summary[name])[1] for name in self.dimensions}
        self.available["parameter"] = [name for name in self.available["parameter"] if name] or [""]
        # A scenario's options outlive changes to its sweep and estimators, so absent names are passed over.
        self.values = {
            name: [value for value in options.choices.get(name, ()) if value in values] or values
            for name, values in self.available.items()
        }
        self.used = self._rows = results.estimates
        # A fit that left out a parameter is counted only where that parameter is shown.
        if (omitted := self._rows["status"] == "omitted").any():
            self.used = self._rows = self._rows[
                ~omitted | self._rows["parameter"].isin(self.values["parameter"])
            ]
        if options.converged_only:
            compared = self.used[self.used["estimator"].isin([*self.values["estimator"], self.reference])]
            self.used = measures.complete_replicates(compared, self.keys)
            names = summary[[*self.dimensions, "truth", "n_failed"]]
            kept = measures.summarise(self.used, self.keys, self.level, self.reference, options.mcse_formulas)
            summary = names.merge(kept.drop(columns=["truth", "n_failed"]), "left").fillna({"n_ok": 0})
        # Such as a variance estimated at zero. A method that never gives an interval has no coverage anyway.
        lacking = (summary["n_ok"] - summary["n_intervals"]).where(summary["n_intervals"] > 0, 0)
        summary = summary.assign(n_no_interval=lacking.astype(int))
        self.summary = self.select(self._name_failures(summary)).sort_values(self.dimensions)
        if self.summary.empty:
            raise InputError("No results match the chosen parameters, estimators and conditions together.")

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

    def has(self, measure: str) -> bool:
        return bool(self.summary[measure].notna().any())

    def target(self, measure: str) -> float | None:
        """What a faultless method would score, for measures that have such a value."""
        if measure.endswith("coverage"):
            return self.level
        return 0 if measure in ("bias", "relative_bias", "relative_se_error", "relative_precision") else None

    def heading(self, dimension: str) -> Text:
        """The label of a dimension or a measure."""
        if dimension in self.options.labels:
            return text(self.options.labels[dimension])
        if dimension not in self.keys or dimension == LABEL:
            return text(HEADINGS[dimension])
        short = dimension.rpartition(".")[2]
        clash = sum(key.rpartition(".")[2] == short for key in self.keys) > 1
        return text(dimension) if clash else symbol(short)

    def label(self, dimension: str, value: str) -> Text:
        """The label of one of a dimension's values."""
        labels = self.options.labels
        if dimension == "measure":
            return self.heading(value)
        if (own := labels.get(f"{dimension}.{value}", labels.get(value))) is not None:
            return text(own)
        if dimension == "parameter":
            return symbol(value)
        return with_minus(value) if dimension in self.keys else text(value)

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
            return f"Inference: as set by {', '.join(swept)} (ml, maximum likelihood; nuts, Bayesian)."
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
            note += " Usable fits that left out a parameter: " + self._tally(counts, "omitted", "fits")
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

    def passed_over(self) -> list[str]:
        """A sentence for each name in the options that selects or places nothing in this study."""
        return [
            f"The report's options name {name}, which this study lacks. {suggest(name, valid)}".strip()
            for _, names, valid in self._named(self.options)
            for name in names
            if name not in valid
        ]

    def _named(self, options: Options) -> Iterator[tuple[str, Iterable[str], Sequence[str]]]:
        """Each kind of name that selects or places: what it is, those given, and those that exist."""
        yield "a swept key", [*options.conditions, *filter(None, [options.x])], self.keys
        yield "a dimension of the tables", options.placed, [*self.dimensions, "measure"]
        for name, values in options.choices.items():
            if name in self.available:
                yield f"among this study's values of {name}", values, self.available[name]

    def check(self, asked: Options) -> None:
        """Refuse options that name something this study lacks."""
        for named in self._named(asked):
            refuse_unknown(*named)
        names = [*self.keys, *HEADINGS]
        for name, values in self.available.items():
            names += [*values, *(f"{name}.{value}" for value in values)]
        refuse_unknown("a name that can be labelled", asked.labels, names)
        if self.reference is None and (asked.differences or "relative_precision" in (asked.measures or ())):
            raise InputError("Comparing estimators needs a reference. Name one with reference=NAME.")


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
