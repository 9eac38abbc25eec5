"""Runs whatever a study's store lacks."""

import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from simstudy import store
from simstudy.plan import Plan, Plugin
from simstudy.study import stored, workers
from simstudy.study.backends import Backend, open_backend
from simstudy.study.cells import Layout, check_suitability
from simstudy.study.chunk import Chunk
from simstudy.study.progress import progress_bar, tell
from simstudy.study.schedule import Gap, Schedule, find_gaps, reusable
from simstudy.study.shipping import Shipped, dumps
from simstudy.study.watch import Watch

SAVE_SECONDS = 0.5  # finished chunks wait at most about this long to be written


class Study:
    """A plan that has passed every check. As a context manager, it holds its back end open.

    `meanwhile` is work for this process, done once while it waits for the first chunks.
    """

    def __init__(
        self, plan: Plan, progress: bool = True, meanwhile: Callable[[], None] | None = None
    ) -> None:
        self.plan, self.config, self.progress, self._meanwhile = plan, plan.config, progress, meanwhile
        self.layout = Layout(plan)
        for stream in self.layout.streams:
            check_suitability(stream)
        device = self.config["device"]
        self._batch = device == "gpu" if self.config["batch"] is None else self.config["batch"]
        self._setting = workers.Setting(uuid.uuid4().hex, self.layout.snapshot, list(sys.path), device)
        self._pickled: dict[int, Shipped] = {}
        self._stack, self._opened = ExitStack(), list[Backend]()
        self._first_round = True

    def __enter__(self) -> "Study":
        with ExitStack() as on_failure:
            on_failure.push(self._stack)
            if self.config["device"] == "gpu":
                self._check_device()
            on_failure.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    @property
    def _backend(self) -> Backend:
        """Opened on first use: a finished study needs none."""
        if not self._opened:
            self._opened.append(self._stack.enter_context(open_backend(self.config, self._setting.run)))
        return self._opened[0]

    def _check_device(self) -> None:
        functions = {id(cell.estimator.function): cell.estimator.function for cell in self.layout.cells}
        batched = [function for function in functions.values() if hasattr(function, "batch")]
        if not batched:
            tell("device=gpu: none of these estimators has a GPU path, so they run one fit at a time.")
        checked = [function for function in batched if hasattr(function.batch, "check")]
        self._backend.executor.submit(workers.check_device, self._setting, dumps(checked)).result()

    def complete(self, folder: Path, replicates: Sequence[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Bring each condition up to its number of replicates, and return the estimates and diagnostics."""
        chunks = store.Chunks(folder)
        store.write_config(chunks.folder, self.config)  # lets `replay` work on an unfinished study
        found = stored.load(chunks, self.layout, tell)
        fits = reusable(found.rows, self.layout, self.config["timeout"])
        gaps = find_gaps(fits, self.layout, replicates)
        labels = {cell.id: cell.label for cell in self.layout.cells}
        watch = Watch(gaps, [labels[cell] for cell in fits["cell"].unique()], self.config["give_up_after"])
        if self._first_round and self.progress:
            self._announce(folder, len(fits) > 0, gaps, found.others)
        self._first_round = False
        if gaps:
            del found, fits
            self._compute(gaps, chunks, watch)
            found = stored.load(chunks, self.layout, tell)
        return stored.tidy(found.rows, self.plan, self.layout, replicates)

    def prune(self, folder: Path) -> None:
        chunks = store.Chunks(folder)
        rows = stored.load(chunks, self.layout, tell).rows
        chunks.prune(pa.Table.from_pandas(rows, store.CHUNK_SCHEMA, preserve_index=False))

    def _announce(self, folder: Path, resuming: bool, gaps: list[Gap], others: int) -> None:
        if others and not self.config["prune"]:
            tell(
                f"{folder} also holds stale results, made with other settings, another seed or other code. "
                "They are kept and not used; prune=true deletes them."
            )
        if resuming:
            tell(f"Reusing the fits stored in {folder}; {_count(gaps):,} still to do.")

    def _compute(self, gaps: list[Gap], chunks: store.Chunks, watch: Watch) -> None:
        schedule, backend = Schedule(gaps, self._batch), self._backend
        running: dict[Future, tuple[Gap, range]] = {}
        if not backend.slots():
            tell("Waiting for the cluster's first worker.")
        title = self.config["scenario"] or "study"
        with progress_bar(title, _count(gaps), self.progress) as advance, _saving(chunks) as saver:
            while schedule or running:
                slots = max(1, backend.slots())
                while schedule and len(running) < 2 * slots:  # one waiting behind each that is running
                    gap, replicates = schedule.take(slots, watch.doubts)
                    running[self._submit(gap, replicates, backwards=len(running) % 2 == 1)] = gap, replicates
                done = wait(running, SAVE_SECONDS if self._meanwhile is None else 0.05, FIRST_COMPLETED).done
                if self._meanwhile and not done:  # by now the workers have been launched
                    self._meanwhile()
                    self._meanwhile = None
                for future in done:
                    (gap, replicates), outcome = running.pop(future), future.result()
                    saver.tables.append(stored.as_table(outcome, gap.cells))
                    schedule.learn(gap, len(replicates), outcome.seconds)
                    watch.see(gap, outcome)
                    advance(len(replicates) * len(gap.cells))
                saver.save(SAVE_SECONDS)
        for complaint in watch.complaints():
            tell(complaint)

    def _submit(self, gap: Gap, replicates: range, backwards: bool) -> Future:
        cells = [replace(cell, estimator=self._for_shipping(cell.estimator)) for cell in gap.cells]
        generator, timeout = self._for_shipping(gap.stream.condition.generator), self.config["timeout"]
        chunk = Chunk(
            replicates, generator, gap.stream.entropy, cells, self.config["level"], timeout, backwards
        )
        return self._backend.executor.submit(
            workers.supervise, self._setting, dumps(chunk), self._batch, timeout
        )

    def _for_shipping(self, plugin: Plugin) -> Plugin:
        if id(plugin.function) not in self._pickled:
            self._pickled[id(plugin.function)] = Shipped(dumps(plugin.function))
        return Plugin(self._pickled[id(plugin.function)], plugin.settings, plugin.truth)  # type: ignore[arg-type]


def _count(gaps: list[Gap]) -> int:
    return sum(len(gap.replicates) * len(gap.cells) for gap in gaps)


class _Saver:
    def __init__(self, chunks: store.Chunks) -> None:
        self.chunks, self.tables, self.saved = chunks, list[pa.Table](), time.monotonic()

    def save(self, after_seconds: float) -> None:
        if self.tables and time.monotonic() - self.saved >= after_seconds:
            self.chunks.add(pa.concat_tables(self.tables).unify_dictionaries().combine_chunks())
            self.tables, self.saved = [], time.monotonic()


@contextmanager
def _saving(chunks: store.Chunks) -> Iterator[_Saver]:
    """Gathers finished chunks into fewer files, and writes the last of them however the run ends."""
    saver = _Saver(chunks)
    try:
        yield saver
    finally:
        saver.save(0)
