"""Stops a study whose estimator breaks on every one of its first replicates."""

from collections import Counter
from collections.abc import Iterable

from simstudy.contract import InputError
from simstudy.study.chunk import Outcome
from simstudy.study.schedule import Gap


class Watch:
    """An estimator is cleared by one usable fit, or by a `FitError`, which is the data's doing."""

    def __init__(self, gaps: list[Gap], cleared: Iterable[str], patience: int | None, first: int) -> None:
        self._patience = patience
        self._last_on_trial = first - 1 + (patience or 0)
        self._waiting: dict[str, set[str]] = {}  # by label: the cells that have yet to fail often enough
        self._failures: Counter[str] = Counter()
        self._evidence: dict[str, str] = {}
        self.working_scores: set[str] = set()
        self._score_faults: Counter[str] = Counter()
        self._score_evidence: dict[str, str] = {}
        self._worth_stopping = any(gap.replicates[-1] > self._last_on_trial for gap in gaps)
        for gap in gaps:
            for cell in gap.cells:
                self._waiting.setdefault(cell.label, set()).add(cell.id)
        for label in cleared:
            self._waiting.pop(label, None)

    def doubts(self, gap: Gap) -> bool:
        return self._patience is not None and any(cell.label in self._waiting for cell in gap.cells)

    def see(self, gap: Gap, outcome: Outcome) -> None:
        if outcome.scores:
            self._see_scores(gap, outcome)
        if not any(cell.label in self._waiting for cell in gap.cells):
            return
        fits = (outcome.fits[name] for name in ("cell", "replicate", "status", "message"))
        for index, replicate, status, message in zip(*fits, strict=True):
            cell = gap.cells[index]
            if status in ("ok", "omitted", "failed"):
                self._waiting.pop(cell.label, None)
            elif cell.label in self._waiting:
                where = f"replicate={replicate} {gap.stream.condition}".strip()
                self._evidence.setdefault(
                    cell.label, f"At {where}:\n{outcome.tracebacks.get(index, message)}"
                )
                self._failures[cell.id] += replicate <= self._last_on_trial
                if self._failures[cell.id] == self._patience:
                    self._waiting[cell.label].discard(cell.id)
        for label, cells in self._waiting.items():
            if not cells and self._worth_stopping:
                raise InputError(
                    f"stopped early: {label} failed on each of its first {self._patience} replicates. "
                    f"{self._evidence[label]}\n"
                    "Mend it and run the command again. `simstudy replay` reruns it for a debugger; "
                    "give_up_after=null carries on regardless."
                )

    def _see_scores(self, gap: Gap, outcome: Outcome) -> None:
        """A score is cleared by one number."""
        self.working_scores.update(one.label for one in outcome.scores if not one.fault)
        for one in (one for one in outcome.scores if one.fault):
            where = f"replicate={one.replicate} {gap.stream.condition}".strip()
            evidence = f"For {gap.cells[one.cell].label} at {where}:\n{outcome.score_tracebacks[one.label]}"
            self._score_evidence.setdefault(one.label, evidence)
            self._score_faults[one.label] += 1
        for label in self._score_faults.keys() - self.working_scores:
            if self._patience and self._score_faults[label] >= self._patience * len(gap.cells):
                raise InputError(
                    f"stopped early: the score {label} has failed on every fit. "
                    f"{self._score_evidence[label]}\n"
                    "Mend it and run the command again; give_up_after=null carries on regardless."
                )

    def complaints(self) -> list[str]:
        """For a run that ended: the estimators that never worked, and the scores that ever broke."""
        return [
            *(f"{label} failed on every replicate. {self._evidence[label]}" for label in self._waiting),
            *(
                f"The score {label} failed on {count:,} fits, which its means leave out. "
                f"{self._score_evidence[label]}"
                for label, count in self._score_faults.items()
            ),
        ]
