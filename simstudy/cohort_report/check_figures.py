"""Pictures of how well the fits describe the cohort, and of how well they predict."""

import numpy as np
from scipy.special import ndtri

from simstudy.cohort_report.accuracy import by_question
from simstudy.cohort_report.checks import Checks
from simstudy.cohort_report.figures import CohortFigures, bin_means, sampled, scatter, time_bins
from simstudy.prediction.validation import Validation
from simstudy.report.style import GREY, PALETTE
from simstudy.report.text import text

MOST_PANELS = 12
NORMAL_POINTS = 300  # evenly spaced normal scores, so that the tails are drawn whatever the cohort's size


def draw_residuals(figures: CohortFigures, checks: Checks) -> None:
    markers = list(checks.markers.items())[: MOST_PANELS // 2]
    caption = (
        "What each subject's own curve leaves of their readings, in SDs: against time, with means and bars "
        "of two standard errors, and against normal scores."
    )
    caption += sampled(max(len(check.times) for _, (_, check) in markers)).replace("subjects", "readings")
    with figures.panels("residuals", caption, 2 * len(markers)) as panels:
        for (name, (label, check)), left, right in zip(markers, panels[::2], panels[1::2], strict=True):
            scatter(left, check.times, check.residuals)
            means = bin_means(time_bins(check.times), check.times, check.residuals)
            left.errorbar(*means, color=PALETTE[1], marker="s")
            left.axhline(0, color=GREY, linewidth=0.8)
            left.set(xlabel="Time", ylabel=text(f"Residual of {name} in {label}").figure)
            scores = ndtri((np.arange(len(check.times)) + 0.5) / len(check.times))
            ranks = np.unique(np.searchsorted(scores[:-1], np.linspace(scores[0], scores[-1], NORMAL_POINTS)))
            right.plot(scores[ranks], np.sort(check.residuals)[ranks], "o", markersize=2)
            right.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
            right.set(xlabel="Normal score", ylabel="Residual")


def draw_events(figures: CohortFigures, checks: Checks) -> None:
    hazards = checks.hazards[:MOST_PANELS]
    caption = "Observed over expected events in intervals of time, with bars of two Poisson standard errors."
    with figures.panels("expected_events", caption, len(hazards)) as panels:
        for axes, (title, check) in zip(panels, hazards, strict=True):
            expected = np.where(check.expected > 0, check.expected, np.nan)
            middles, half_widths = (check.edges[1:] + check.edges[:-1]) / 2, np.diff(check.edges) / 2
            ratios = check.observed / expected
            axes.errorbar(middles, ratios, 2 / np.sqrt(expected), half_widths, "o", elinewidth=0.6)
            axes.axhline(1, color=GREY, linewidth=0.8)
            axes.set(xlabel="Time", ylabel="Observed / expected", title=text(title).figure)


def draw_calibration(figures: CohortFigures, validation: Validation) -> None:
    questions = list(by_question(validation).items())[:MOST_PANELS]
    caption = "Observed against predicted risk, in groups of equal size. They agree on the line."
    with figures.panels("calibration", caption, len(questions)) as panels:
        for axes, (title, group) in zip(panels, questions, strict=True):
            lines = [axes.plot(*own.groups, **figures.looks[own.estimator])[0] for own in group]
            axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8)
            axes.set(xlabel="Predicted risk", ylabel="Observed risk", title=text(title).figure)
            axes.legend(lines, [text(own.estimator).figure for own in group])
