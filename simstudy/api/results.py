"""A finished study in Python: its frames, and its tables and figures as objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from simstudy import store
from simstudy.api.keywords import REPORT_OPTIONS, taking
from simstudy.api.own_measures import builtin_measures, with_measures
from simstudy.config.plugins import Resolver, as_entries
from simstudy.contract import InputError, Setting, Settings
from simstudy.kinds import Count, as_list, conform, refuse_unknown
from simstudy.plan import Plan
from simstudy.report import formats, latex
from simstudy.report.checks import check
from simstudy.report.layout import difference_tables, performance_tables
from simstudy.report.options import FIGURES, read_options
from simstudy.report.table import Table
from simstudy.report.terminal import view_text
from simstudy.report.view import View, summary_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CELL_ROWS = 200  # a notebook's cell shows tables until it has this many rows


@dataclass(repr=False)
class Tables:
    """What `study.table()` gives: one table, or several if the layout splits them."""

    tables: dict[str, Table]  # by the names of their files in a report
    page_width: float

    def to_latex(self) -> str:
        """The `table` environments, which need booktabs, and longtable if one is longer than a page."""
        return "\n".join(latex.to_latex(table, page_width=self.page_width) for table in self.tables.values())

    def to_markdown(self) -> str:
        return "\n".join(map(formats.to_markdown, self.tables.values()))

    def to_html(self) -> str:
        return "\n".join(map(formats.to_html, self.tables.values()))

    def _repr_html_(self) -> str:
        return self.to_html()

    def __repr__(self) -> str:
        return "\n\n".join(map(formats.to_terminal, self.tables.values()))


@dataclass(repr=False)
class StudyResults(store.Results):
    """What `run`, `load` and `merge` return. Printed, or left at the end of a cell, it shows its tables."""

    summary: pd.DataFrame = field(default_factory=pd.DataFrame)
    folder: Path | None = None
    plan: Plan | None = None  # holds the functions, for `replay`

    @taking(REPORT_OPTIONS, but=("title", "figures", "x"))
    def table(self, *, reference: str | None = None, **options: Setting) -> Tables:
        """The study's tables, with `to_latex()`, `to_markdown()` and `to_html()`. Nothing is written.

        reference: With `differences=True`, the estimator that the others are compared with.

        >>> import simstudy
        >>> design = dict(
        ...     dgp=lambda rng, n=9: simstudy.Sample(rng.normal(size=n), truth={"mean": 0}),
        ...     estimators={"average": lambda x: {"mean": x.mean()}},
        ...     replicates=20,
        ... )
        >>> latex = simstudy.run(**design).table(measures=["bias"], digits=3, label="tab:bias").to_latex()
        """
        view = checked_view(self, options, reference)[1]
        if (options.get("measures") or options.get("parameters")) and not view.chosen_scores:
            view.scores = None
        tables = difference_tables(view) if options.get("differences") else performance_tables(view)
        if not tables:
            raise InputError(
                f"there are no paired differences: no other estimator shares a fit with {view.reference}."
            )
        return Tables(tables, view.options.page_width)

    @taking(REPORT_OPTIONS, but=("title", "figures", "split", "sections", "rows", "columns", "page_width"))
    def figure(
        self, kind: str | None = None, *, sheet: int = 1, reference: str | None = None, **options: Setting
    ) -> Figure:
        """One of the report's figures, as a matplotlib `Figure`. Nothing is written.

        kind: Such as "lines", "lollipop" or "zip". By default, the report's first.
        sheet: Which figure of that kind, where there are several.
        reference: The estimator that the others are compared with.

        >>> import simstudy
        >>> design = dict(
        ...     dgp=lambda rng, n=9: simstudy.Sample(rng.normal(size=n), truth={"mean": 0}),
        ...     estimators={"average": lambda x: {"mean": x.mean()}},
        ...     replicates=20,
        ... )
        >>> study = simstudy.run(**design, sweep={"dgp.n": [10, 20]})
        >>> study.figure("lines", measures=["rmse"]).savefig("rmse.pdf")
        """
        from simstudy.report import figures

        view = checked_view(self, options, reference)[1]
        kind = kind or figures.main_kind(view)
        refuse_unknown("a figure", [kind], FIGURES)
        if not (sheets := figures.sheets_of(view, kind)):
            raise InputError(f"this study has nothing to draw as {kind}. Try {figures.main_kind(view)}.")
        if conform("sheet", sheet, Count) > len(sheets):
            raise InputError(f"sheet must be from 1 to {len(sheets)}, not {sheet}.")
        return figures.draw(sheets[sheet - 1])

    def view(self) -> View:
        """As the scenario's own options show it."""
        return View(self, self.summary, read_options(self.config.get("report")))

    def __repr__(self) -> str:
        return view_text(self.view())

    def _repr_html_(self) -> str:
        parts, room = list[str](), _CELL_ROWS
        for table in performance_tables(self.view()).values():
            if room <= 0:
                return "\n".join([*parts, "<p>The rest is in <code>.table()</code>.</p>"])
            parts.append(formats.to_html(table.first_rows(room)))
            room -= len(table.rows)
        return "\n".join(parts)


def load(folder: str | Path) -> StudyResults:
    """The study stored in `folder`, as `run` returned it. This runs no code from the folder.

    >>> import simstudy
    >>> design = dict(
    ...     dgp=lambda rng, n=9: simstudy.Sample(rng.normal(size=n), truth={"mean": 0}),
    ...     estimators={"average": lambda x: {"mean": x.mean()}},
    ...     replicates=20,
    ... )
    >>> folder = simstudy.run(**design, out="results/means").folder
    >>> simstudy.load(folder).summary["n_ok"].tolist()
    [20]
    """
    study = StudyResults(**vars(store.read_results(folder)), folder=Path(folder).expanduser())
    study.summary = summary_of(study, read_options(study.config.get("report")))
    return study


def checked_view(
    results: store.Results, options: Mapping[str, Setting], reference: str | None = None
) -> tuple[pd.DataFrame, View]:
    """The summary and the report's view of it, refusing options that name something the study lacks."""
    if "level" in options:
        raise InputError(
            "level cannot change now: the stored intervals are at the study's. Run it with level."
        )
    if reference is not None:
        results = replace(results, config=results.config | {"reference": reference})
    references = filter(None, [results.config.get("reference")])
    refuse_unknown(
        "an estimator, so it cannot be the reference", references, results.estimates["estimator"].unique()
    )
    options, entries = take_measures(options)
    chosen = read_options(results.config.get("report"), options)
    named = builtin_measures(chosen.measures or (), but=results.own_measures.functions)
    resolver = Resolver()
    results = with_measures(
        results, {label: resolver.measure(label, entry) for label, entry in (named | entries).items()}
    )
    summary = summary_of(results, chosen)
    view = View(results, summary, chosen)
    check(view, read_options(options))
    return summary, view


def take_measures(options: Mapping[str, Setting]) -> tuple[Settings, dict[str, Settings]]:
    """The options with only names for `measures`, and the entries of any measures that it defines.

    A function in a list is shown in its place. A mapping adds to the measures that would be shown.
    """
    given = options.get("measures")
    if isinstance(given, Mapping):
        return {**options, "measures": None}, as_entries(given, "measures")
    if given is None:
        return dict(options), {}
    entries = as_entries([item for item in as_list(given) if callable(item)], "measures")
    labels = iter(entries)
    return {
        **options,
        "measures": [next(labels) if callable(item) else item for item in as_list(given)],
    }, entries
