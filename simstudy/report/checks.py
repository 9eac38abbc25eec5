"""What a report's options ask for and the study lacks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from simstudy.contract import InputError, suggest
from simstudy.kinds import refuse_unknown
from simstudy.measures.groups import matching
from simstudy.report.options import Options
from simstudy.report.view import HEADINGS, View


def lacking_note(view: View) -> str:
    """Word of the user's measures that would have to be computed afresh."""
    if not (lacking := sorted(view.results.own_measures.lacking)):
        return ""
    return (
        f"Some entries of {', '.join(lacking)} are empty: they are of other fits than the stored values, "
        f"and a report runs no stored code. "
        f"Name the function, as measures.{lacking[0]}._target_=MODULE.FUNCTION."
    )


def passed_over(view: View) -> list[str]:
    """A sentence for each name in the options that selects or places nothing in this study."""
    return [
        f"The report's options name {name}, which this study lacks. {suggest(name, valid)}".strip()
        for _, names, valid in _named(view, view.options)
        for name in names
        if name not in valid
    ]


def _named(view: View, options: Options) -> Iterator[tuple[str, Iterable[str], Sequence[str]]]:
    """Each kind of name that selects or places: what it is, those given, and those that exist."""
    yield "a swept key", [*options.conditions, *filter(None, [options.x])], view.keys
    yield "a dimension of the tables", options.placed, [*view.dimensions, "measure"]
    for name, values in options.choices.items():
        if name in view.available and name != "parameter":
            yield f"among this study's values of {name}", values, view.available[name]
    parameters = [*view.available["parameter"], *view.score_names]
    patterns = [
        *(options.parameters or ()),
        *(p for group in options.groups.values() for p in group.parameters),
    ]
    unmatched = [pattern for pattern in patterns if not matching([pattern], parameters)]
    yield "among this study's values of parameter", unmatched, parameters
    named = [*(options.measures or ()), *(options.digits if isinstance(options.digits, Mapping) else ())]
    unmatched = [name for name in named if not matching([name], view.score_names)]
    yield "a measure", unmatched, [*view.measures, *view.score_names]


def check(view: View, asked: Options) -> None:
    """Refuse options that name something this study lacks."""
    for named in _named(view, asked):
        refuse_unknown(*named)
    names = [*view.keys, *HEADINGS, *view.measures, *view.score_names]
    for name, values in view.available.items():
        names += [*values, *(f"{name}.{value}" for value in values)]
    refuse_unknown("a name that can be labelled", asked.labels, names)
    refuse_unknown("a name that can be labelled", asked.latex, [*names, "caption"])
    if view.reference is None and (asked.differences or "relative_precision" in (asked.measures or ())):
        raise InputError("Comparing estimators needs a reference. Name one with reference=NAME.")
