"""A simulated trial as a monitor would export it, to try `simstudy fit` on."""

import numpy as np
import pandas as pd

from simstudy.ambulatory.dash import dash

CLOCK_SHIFT = 6  # hours: it puts the dip of the DASH paper's curve in the night
FAILED, REPEATED = 0.03, 0.005  # shares of the rows


def monitor_export(rng: np.random.Generator, n_subjects: int = 357) -> pd.DataFrame:
    """Recordings that start at any time of the morning, with failed readings as 0 and repeated rows."""
    cohort = dash(rng, n_subjects, rho=-0.5, jitter=0.3).data
    table = cohort.visits.merge(cohort.subjects)
    start = rng.uniform(8, 12, n_subjects)[cohort.visit_subject]
    day = rng.integers(200, size=n_subjects)[cohort.visit_subject] + 56 * table.period.eq("intervention")
    hours = 24 * day + start + (table.time + CLOCK_SHIFT - start) % 24
    table["clock"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")).dt.round("min")
    table["sbp"] = table.sbp.round().astype(int) * (rng.random(len(table)) > FAILED)
    table = pd.concat([table, table[rng.random(len(table)) < REPEATED]])
    return table.sort_values(["id", "clock"])[["id", "diet", "period", "clock", "sbp", "simulated"]]
