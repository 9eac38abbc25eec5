"""What a worker does: draw a run of replicates and fit each estimator to them."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simstudy import global_state
from simstudy.contract import Fit, FitError, Row, Sample, as_rows, describe_failure, remarks_on
from simstudy.plan import Plugin
from simstudy.process import call_once
from simstudy.shared_work import Account
from simstudy.sources import users_traceback
from simstudy.study.cells import Cell, draw
from simstudy.study.reads import READS, Seen
from simstudy.study.scoring import Scorer

#: A worker keeps three numbers in memory shared with its supervisor: which fit it is on, and until when.
REPLICATE, CELL, DEADLINE = range(3)
GENERATOR, BATCH, LOADING = -1, -2, -3  # in place of a cell's index
COMPILING = 120.0  # extra seconds for a built-in's first fit in a worker
MAX_MESSAGE = 1000
NOTHING: Row = ("", *[math.nan] * 6)  # type: ignore[assignment]

_compiled: set[str] = set()


class Verdict(NamedTuple):
    """How a fit failed. A fit that comes with one from the supervisor is not tried again."""

    status: str
    message: str
    seconds: float
    diagnostics: Sequence[Row] = ()


class Scored(NamedTuple):
    """One number of one fit's score. With a `fault`, the score raised an exception and gave none."""

    cell: int
    replicate: int
    label: str
    name: str
    value: float
    fault: bool = False


@dataclass
class Chunk:
    replicates: range
    generator: Plugin
    owner: str | None  # the generator's
    entropy: np.ndarray
    cells: list[Cell]
    level: float
    timeout: float | None
    backwards: bool  # workers that start at opposite ends compile different models, and share them on disk


@dataclass
class Outcome:
    """A chunk's fits. Each has `counts` rows in `parameters` and `numbers`: estimates, then diagnostics."""

    fits: dict[str, tuple]
    parameters: tuple[str, ...]
    numbers: np.ndarray
    seen: Seen
    tracebacks: dict[int, str] = field(default_factory=dict)  # the first of each cell
    scores: list[Scored] = field(default_factory=list)
    score_tracebacks: dict[str, str] = field(default_factory=dict)  # the first of each score
    seconds: float = 0.0


def run_chunk(
    chunk: Chunk, batch: bool, verdicts: dict[tuple[int, int], Verdict], beacon: MutableSequence[float]
) -> Outcome:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for of_code_not_data in (
            DeprecationWarning,
            PendingDeprecationWarning,
            ImportWarning,
            ResourceWarning,
        ):
            warnings.simplefilter("ignore", of_code_not_data)
        return _Run(chunk, verdicts, beacon, caught).run(batch)


class _Run:
    def __init__(
        self,
        chunk: Chunk,
        verdicts: dict[tuple[int, int], Verdict],
        beacon: MutableSequence[float],
        caught: list,
    ) -> None:
        self.chunk, self.verdicts, self.beacon, self.caught = chunk, verdicts, beacon, caught
        self.fits: list[tuple[int, int, str, str, float, int, int]] = []
        self.rows: list[Row] = []
        self.tracebacks: dict[int, str] = {}
        self.scores: list[Scored] = []
        self.score_tracebacks: dict[str, str] = {}
        self.account = Account.current = Account()
        scorers = {id(scorer): scorer for cell in chunk.cells for scorer in cell.scorers}
        self._score_limits = {key: self._limit(scorer.score) for key, scorer in scorers.items()}

    def run(self, batch: bool) -> Outcome:
        cells = list(enumerate(self.chunk.cells))[:: -1 if self.chunk.backwards else 1]
        together = [(i, cell) for i, cell in cells if batch and hasattr(cell.estimator.function, "batch")]
        singly = [(i, cell, self._limit(cell.estimator)) for i, cell in cells if (i, cell) not in together]
        self._batched = {index for index, _ in together}
        samples, limit = {}, self._limit(self.chunk.generator)
        for replicate in self.chunk.replicates:
            self.beacon[REPLICATE] = replicate
            READS.settle()
            if (drawn := self._draw(replicate, limit)) is None:
                continue
            for index, cell, allowance in singly:
                self._fit(index, cell, replicate, *drawn, allowance)
            if together:
                samples[replicate] = drawn
        for index, cell in together if samples else ():
            self._fit_together(index, cell, samples)

        parameters, *numbers = zip(*self.rows, strict=True)
        names = ("cell", "replicate", "status", "message", "seconds", "estimates", "counts")
        fits = dict(zip(names, zip(*self.fits, strict=True), strict=True))
        scoring = self.scores, self.score_tracebacks
        return Outcome(fits, parameters, np.array(numbers), READS.report(), self.tracebacks, *scoring)

    def _limit(self, plugin: Plugin) -> float | None:
        """The seconds to allow for each of a plug-in's calls in this chunk."""
        if self.chunk.timeout is None or not plugin.is_built_in:
            return self.chunk.timeout
        identity = f"{plugin.name}{plugin.settings}{self.chunk.generator.settings}"
        first = identity not in _compiled
        _compiled.add(identity)
        return self.chunk.timeout + COMPILING * first

    def _begin(self, place: int, limit: float | None, owner: str | None) -> float:
        global_state.restore_64_bits()
        READS.owner = owner
        if limit is not None:
            self.beacon[DEADLINE] = time.time() + limit  # before the place, so an old deadline never meets it
        self.beacon[CELL] = place
        return time.perf_counter()

    def _end(self, began: float) -> float:
        self.beacon[DEADLINE] = math.inf
        READS.owner = None
        return time.perf_counter() - began

    def _draw(self, replicate: int, limit: float | None) -> tuple[Sample, list[str]] | None:
        """The sample and the generator's warnings; or None, with a failure for each estimator."""
        verdict = self.verdicts.get((replicate, GENERATOR))
        if verdict is None:
            began = self._begin(GENERATOR, limit, self.chunk.owner)
            try:
                sample = draw(self.chunk.generator, self.chunk.entropy, replicate)
                return sample, self._warnings()
            except (Exception, SystemExit) as error:
                verdict = self._judge(error, range(len(self.chunk.cells)), 0.0)
            finally:
                self._end(began)
                self.account.settle()
        for index in range(len(self.chunk.cells)):
            self._fail(index, replicate, verdict._replace(message=f"generator: {verdict.message}"))
        return None

    def _fit(
        self, index: int, cell: Cell, replicate: int, sample: Sample, remarks: list[str], limit: float | None
    ) -> None:
        if self.verdicts and (replicate, index) in self.verdicts:
            return self._fail(index, replicate, self.verdicts[replicate, index])
        began = self._begin(index, limit, cell.owner)
        try:
            result = cell.fit(sample, replicate)
        except (Exception, SystemExit) as error:
            result = error
        elapsed = self._end(began)
        seconds = elapsed + self.account.settle()
        if self.chunk.timeout and limit and elapsed > limit:
            self.caught.clear()
            return self._fail(index, replicate, timed_out(self.chunk.timeout))
        self._record(index, replicate, sample, result, seconds, remarks + self._warnings())

    def _fit_together(self, index: int, cell: Cell, samples: dict[int, tuple[Sample, list[str]]]) -> None:
        limit = self.chunk.timeout and self.chunk.timeout * len(samples) + COMPILING
        began = self._begin(BATCH, limit, cell.owner)
        try:
            calls = [_Seeded.of(cell, sample, replicate) for replicate, (sample, _) in samples.items()]
            calls[0].seed()
            batch = partial(cell.estimator.function.batch, calls)  # type: ignore[attr-defined]
            results = dict(zip(samples, call_once(batch), strict=True))
        except (Exception, SystemExit) as error:
            results = dict.fromkeys(samples, error)
        # A batch's fits run side by side, so each one's shared work lasted as long as the whole batch's.
        seconds = (self._end(began) + self.account.settle() / len(samples)) / len(samples)
        shared = self._warnings()
        for replicate, (sample, remarks) in samples.items():
            self._record(index, replicate, sample, results[replicate], seconds, remarks + shared)

    def _record(
        self, index: int, replicate: int, sample: Sample, result: object, seconds: float, remarks: list[str]
    ) -> None:
        if isinstance(result, BaseException):
            return self._fail(index, replicate, self._judge(result, [index], seconds))
        try:
            rows = as_rows(result, self.chunk.level, sample.truth, self.chunk.cells[index].estimator.truth)
            status = "ok" if rows else "omitted"  # as when nothing is selected, and so a vector is empty
            rows = rows or [NOTHING]
            estimates = len(rows)
            if isinstance(result, Fit):
                rows += _diagnostics(result.diagnostics, result.log_likelihood)
            remarks = remarks + remarks_on(result)
        except Exception as error:
            return self._fail(index, replicate, self._judge(error.with_traceback(None), [index], seconds))
        for scorer in self.chunk.cells[index].scorers:
            remarks += self._score(scorer, index, replicate, sample, result)
        message = "; ".join(dict.fromkeys(remarks))[:MAX_MESSAGE] if remarks else ""
        self.fits.append((index, replicate, status, message, seconds, estimates, len(rows)))
        self.rows += rows

    def _score(self, scorer: Scorer, index: int, replicate: int, sample: Sample, result: object) -> list[str]:
        """Record a score's numbers, and return its remarks. A score that fails leaves the fit usable."""
        # A batch is given no verdicts, so a score that kills its worker there must send it one fit at a time.
        place = BATCH if index in self._batched else index
        began = self._begin(place, self._score_limits[id(scorer)], scorer.owner)
        try:
            numbers = scorer.judge(result, sample, replicate, self.chunk.level)
            self.scores += [Scored(index, replicate, scorer.label, *pair) for pair in numbers.items()]
            remarks = self._warnings()
        except (Exception, SystemExit) as error:
            self.caught.clear()
            remarks = [describe_failure(error)[1]]
            if not isinstance(error, FitError):
                self.scores.append(Scored(index, replicate, scorer.label, "", math.nan, fault=True))
                self.score_tracebacks.setdefault(scorer.label, users_traceback(error))
        self._end(began)
        self.account.settle()
        return [f"score {scorer.label}: {remark}" for remark in remarks]

    def _judge(self, error: BaseException, cells: Iterable[int], seconds: float) -> Verdict:
        self.caught.clear()
        if isinstance(error, FitError):
            return Verdict(*describe_failure(error), seconds, _diagnostics(error.diagnostics))
        for index in cells:
            if index not in self.tracebacks:
                self.tracebacks[index] = users_traceback(error)
        return Verdict(*describe_failure(error), seconds)

    def _fail(self, index: int, replicate: int, verdict: Verdict) -> None:
        status, message, seconds, diagnostics = verdict
        self.fits.append((index, replicate, status, message[:MAX_MESSAGE], seconds, 1, 1 + len(diagnostics)))
        self.rows += [NOTHING, *diagnostics]

    def _warnings(self) -> list[str]:
        if not self.caught:
            return []
        found = [f"{warning.category.__name__}: {warning.message}" for warning in self.caught]
        self.caught.clear()
        return found


class _Seeded(partial):
    """One call of a batch, which seeds the global generators as it would if it were made alone."""

    seed: Callable[[], None]

    @classmethod
    def of(cls, cell: Cell, sample: Sample, replicate: int) -> _Seeded:
        bound = cell.call(sample, replicate)
        call = cls(bound.func, *bound.args, **bound.keywords)
        call.seed = partial(cell.seed, replicate)
        return call

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        self.seed()
        return super().__call__(*arguments, **keywords)


def timed_out(timeout: float) -> Verdict:
    return Verdict("timeout", f"took longer than timeout={timeout:g} seconds", timeout)


def _diagnostics(values: Mapping[str, float], log_likelihood: float | None = None) -> list[Row]:
    if log_likelihood is not None:
        values = {"log_likelihood": log_likelihood, **values}
    nan = math.nan
    return [(str(name), nan, float(value), nan, nan, nan, nan) for name, value in values.items()]
