"""Decides which replicates are still to do, and cuts them into chunks."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from simstudy.chunks import SCORE_ERROR
from simstudy.study.cells import Cell, Layout, Stream

CHUNK_SECONDS = 0.5  # at first; chunks lengthen as a run goes on, up to LONGEST
LONGEST = 20.0
#: A file read for both replicates of a chunk is not kept in memory, so it counts for its reader alone.
OPENING_SIZE = 2
FIRST_SIZE = 20  # at most, until a stream's speed is known
MAX_SIZE = 20_000
BATCH_SIZE = 1000


@dataclass(eq=False)
class Gap:
    """Consecutive replicates of one stream that lack the same cells."""

    stream: Stream
    cells: list[Cell]
    replicates: range
    size: int | None = None  # of its next chunk


def reusable(rows: pd.DataFrame, layout: Layout, timeout: float | None) -> pd.DataFrame:
    """Stored fits, less failures that may not happen again.

    Those are errors and crashes, whose cause may have been a full disk or a missing package; time-outs under
    a shorter limit; fits on which a score broke; and all the fits of an estimator that has never worked.
    """
    fits = rows.loc[~rows["diagnostic"], ["cell", "replicate", "status", "seconds"]]
    if len(unscored := rows.loc[rows["status"] == SCORE_ERROR, ["cell", "replicate"]]):
        fits = fits[
            ~pd.MultiIndex.from_frame(fits[["cell", "replicate"]]).isin(pd.MultiIndex.from_frame(unscored))
        ]
    label = pd.factorize(pd.Series([cell.label for cell in layout.cells]))[0][fits["cell"].cat.codes]
    worked = np.isin(label, np.unique(label[fits["status"].isin(["ok", "omitted", "failed"])]))
    cut_short = (fits["status"] == "timeout") & (fits["seconds"] < (timeout or math.inf))
    return fits[worked & ~cut_short & ~fits["status"].isin(["error", "crashed"])]


def find_gaps(fits: pd.DataFrame, layout: Layout, replicates: Sequence[int], first: int) -> list[Gap]:
    """`replicates` has each condition's count, from the number `first` on."""
    wanted: dict[Cell, int] = {}
    for (_, cells), count in zip(layout.uses, replicates, strict=True):
        wanted |= {cell: max(count, wanted.get(cell, 0)) for cell in cells.values()}
    numbers, positions = (
        fits["replicate"].to_numpy() - (first - 1),
        fits.groupby("cell", observed=True).indices,
    )
    done = {cell: numbers[rows] for cell, rows in positions.items()}
    return [gap for stream in layout.streams for gap in _gaps(stream, wanted, done, first - 1)]


def _gaps(
    stream: Stream, wanted: dict[Cell, int], done: dict[str, np.ndarray], skipped: int
) -> Iterator[Gap]:
    cells = list(stream.cells.values())
    last = max(wanted[cell] for cell in cells)
    missing = np.zeros((len(cells), last + 2), bool)  # by replicate number, with none missing at either end
    for row, cell in zip(missing, cells, strict=True):
        row[1 : wanted[cell] + 1] = True
        if cell.id in done:
            numbers = done[cell.id]
            row[numbers[(numbers > 0) & (numbers <= last)]] = False
    edges = (np.flatnonzero((missing[:, 1:] != missing[:, :-1]).any(axis=0)) + 1).tolist()
    for start, stop in pairwise(edges):
        if lacking := [cell for cell, absent in zip(cells, missing[:, start], strict=True) if absent]:
            yield Gap(stream, lacking, range(start + skipped, stop + skipped))


class Schedule:
    """Takes chunks from the gaps in turn, so that conditions advance together."""

    def __init__(self, gaps: list[Gap], batch: bool) -> None:
        self._gaps, self._batch = deque(gaps), batch
        self._total = self._left = sum(len(gap.replicates) for gap in gaps)
        self._size, self._began = OPENING_SIZE, time.monotonic()

    def __bool__(self) -> bool:
        return bool(self._gaps)

    def take(self, slots: int, doubted: Callable[[Gap], bool]) -> tuple[Gap, range]:
        """Chunks stay small while `doubted`: an estimator has yet to show that it works."""
        gap = self._gaps.popleft()
        if self._batch and any(hasattr(cell.estimator.function, "batch") for cell in gap.cells):
            size = min(BATCH_SIZE, math.ceil(self._total / slots))
        else:
            size = gap.size or min(self._size, FIRST_SIZE)
            fair_share = math.ceil(self._left / (2 * slots))  # so that workers finish together
            size = min(size, max(fair_share, size // 8), FIRST_SIZE if doubted(gap) else MAX_SIZE)
        taken, gap.replicates = gap.replicates[:size], gap.replicates[size:]
        self._left -= len(taken)
        if gap.replicates:
            self._gaps.append(gap)
        return gap, taken

    def learn(self, gap: Gap, replicates: int, seconds: float) -> None:
        aim = min(max(CHUNK_SECONDS, (time.monotonic() - self._began) / 100), LONGEST)
        self._size = gap.size = max(1, min(int(aim * replicates / max(seconds, 1e-6)), 20 * replicates))
