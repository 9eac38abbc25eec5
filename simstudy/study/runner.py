"""Runs whatever a study's store lacks."""

import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import TracebackType

import pyarrow as pa

from simstudy import global_state, store
from simstudy.chunks import CHUNK_SCHEMA, SCORE, Chunks
from simstudy.plan import Plan, Plugin
from simstudy.study import reads, stored, workers
from simstudy.study.backends import Backend, open_backend
from simstudy.study.cells import Layout, check_suitability
from simstudy.study.chunk import Chunk
from simstudy.study.in_worker import Setting
from simstudy.study.inputs import Inputs
from simstudy.study.portable import recipe_of
from simstudy.study.progress import progress_bar, tell
from simstudy.study.repeatable import Trial
from simstudy.study.schedule import Gap, Schedule, find_gaps, reusable
from simstudy.study.shipping import Shipped, dumps
from simstudy.study.watch import Watch

SAVE_SECONDS = 0.5  # finished chunks wait at most about this long to be written


class Study:
    """A plan that has passed every check. As a context manager, it holds its back end open.

    `meanwhile` is work for this process, done once while it waits for the first chunks. Studies with
    the same `command` may share workers that hold the user's files in memory.
    """

    def __init__(
        self,
        plan: Plan,
        progress: bool = True,
        meanwhile: Callable[[], None] | None = None,
        command: str | None = None,
    ) -> None:
        self.plan, self.config, self.progress, self._meanwhile = plan, plan.config, progress, meanwhile
        self.layout = Layout(plan)
        with global_state.generators_kept():
            for stream in self.layout.streams:
                check_suitability(stream)
        device = self.config["device"]
        self._batch = device == "gpu" if self.config["batch"] is None else self.config["batch"]
        self.inputs = Inputs(self.layout, self.config["plugin_folder"], self._contents_on_cluster)
        run, named = uuid.uuid4().hex, self.inputs.named
        self._setting = Setting(run, command or run, self.layout.snapshot, list(sys.path), device, named)
        self._pickled: dict[int, Shipped] = {}
        self._stack, self._opened = ExitStack(), list[Backend]()
        self._first_round = True
        is_stored = self.config["out"] is not None
        self.recipe = recipe_of(plan, self.layout) if is_stored else store.Recipe(self.config)

    def __enter__(self) -> Study:
        with ExitStack() as on_failure:
            on_failure.push(self._stack)
            if self.config["device"] == "gpu":
                self._check_device()
            on_failure.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, frames: TracebackType | None
    ) -> None:
        self._stack.__exit__(kind, error, frames)

    @property
    def _backend(self) -> Backend:
        """Opened on first use: a finished study needs none."""
        if not self._opened:
            backend = open_backend(self.config, self._setting.run, self.layout.fingerprints)
            self._opened.append(self._stack.enter_context(backend))
        return self._opened[0]

    def _contents_on_cluster(self, path: str) -> str | None:
        if not self.config["backend"].get("address"):
            return None
        return self._backend.submit(reads.contents, path).result()

    def _check_device(self) -> None:
        functions = {id(cell.estimator.function): cell.estimator.function for cell in self.layout.cells}
        batched = [function for function in functions.values() if hasattr(function, "batch")]
        if not batched:
            tell("device=gpu: none of these estimators has a GPU path, so they run one fit at a time.")
        checked = [function for function in batched if hasattr(function.batch, "check")]
        self._backend.submit(workers.check_device, self._setting, dumps(checked)).result()

    def complete(self, folder: Path, replicates: Sequence[int]) -> stored.Frames:
        """Bring each condition up to its number of replicates, and return the results."""
        chunks = Chunks(folder)
        store.write_latest_recipe(folder, self.recipe)  # lets `replay` work on an unfinished study
        if self._first_round and self.config["refit"]:
            # Stored, so that no later run brings the old fits back.
            chunks.add(CHUNK_SCHEMA.empty_table(), refit=self.config["refit"])
        found = stored.load(chunks, self.layout, self.inputs, tell)
        fits = reusable(found.rows, self.layout, self.config["timeout"])
        first = self.config["first_replicate"]
        gaps = find_gaps(fits, self.layout, replicates, first)
        labels = {cell.id: cell.label for cell in self.layout.cells}
        cleared = [labels[cell] for cell in fits["cell"].unique()]
        watch = Watch(gaps, cleared, self.config["give_up_after"], first)
        watch.working_scores.update(found.rows.loc[found.rows["status"] == SCORE, "message"].unique())
        if self._first_round and self.progress:
            self._announce(folder, len(fits) > 0, gaps, found.others)
        self._first_round = False
        if gaps:
            del found, fits
            self._compute(gaps, chunks, watch)
            found = stored.load(chunks, self.layout, self.inputs, tell)
        return stored.tidy(found.rows, self.plan, self.layout, replicates)

    def prune(self, folder: Path) -> None:
        chunks = Chunks(folder)
        rows = stored.load(chunks, self.layout, self.inputs, tell).rows
        chunks.prune(
            pa.Table.from_pandas(rows, CHUNK_SCHEMA, preserve_index=False), inputs=self.inputs.record
        )

    def _announce(self, folder: Path, resuming: bool, gaps: list[Gap], others: int) -> None:
        if changed := self.inputs.changed:
            tell(f"Changed since the last run: {', '.join(changed[:5])}. Fits that used them are stale.")
        if others and not self.config["prune"]:
            tell(
                f"{folder} also holds stale results, made with other settings, seeds, code or files. "
                "They are kept and not used; prune=true deletes them."
            )
        if resuming:
            tell(f"Reusing the fits stored in {folder}; {_count(gaps):,} still to do.")

    def _compute(self, gaps: list[Gap], chunks: Chunks, watch: Watch) -> None:
        schedule, backend = Schedule(gaps, self._batch), self._backend
        running: dict[Future, tuple[Gap, range]] = {}
        if not backend.slots():
            tell("Waiting for the cluster's first worker.")
        self._check_generators(gaps)
        title = self.config["scenario"] or "study"
        with (
            progress_bar(title, _count(gaps), self.progress) as advance,
            _saving(chunks, self.inputs) as saver,
        ):
            while running or (schedule and not self.inputs.in_doubt):
                slots = max(1, backend.slots())
                room = 0 if self.inputs.in_doubt else 2 * slots  # one waiting behind each that is running
                while schedule and len(running) < room:
                    gap, replicates = schedule.take(slots, watch.doubts)
                    running[self._submit(gap, replicates, backwards=len(running) % 2 == 1)] = gap, replicates
                for future in self._finished(running):
                    (gap, replicates), outcome = running.pop(future), future.result()
                    self.inputs.learn(outcome.seen)
                    saver.tables.append(stored.as_table(outcome, gap.cells))
                    schedule.learn(gap, len(replicates), outcome.seconds)
                    watch.see(gap, outcome)
                    advance(len(replicates) * len(gap.cells))
                saver.save(SAVE_SECONDS)
        self.inputs.require_unchanged()
        for complaint in watch.complaints():
            tell(complaint)

    def _finished(self, futures: Iterable[Future]) -> set[Future]:
        """Those that finish within a short wait."""
        done = wait(futures, SAVE_SECONDS if self._meanwhile is None else 0.05, FIRST_COMPLETED).done
        if self._meanwhile and not done:  # by now the workers have been launched
            self._meanwhile()
            self._meanwhile = None
        return done

    def _check_generators(self, gaps: list[Gap]) -> None:
        """Try each of the user's generators that is about to be used, sharing them out among the workers."""
        trials = [
            Trial(
                self._for_shipping(generator),
                self.layout.owner(generator),
                stream.entropy,
                str(stream.condition),
            )
            for stream in dict.fromkeys(gap.stream for gap in gaps)
            if not (generator := stream.condition.generator).is_built_in
        ]
        groups = min(len(trials), max(1, self._backend.slots()))
        payloads = (dumps(trials[first::groups]) for first in range(groups))
        running = {
            self._backend.submit(workers.check_generators, self._setting, payload, self.config["timeout"])
            for payload in payloads
        }
        while running:
            for future in self._finished(running):
                running.remove(future)
                future.result()

    def _submit(self, gap: Gap, replicates: range, backwards: bool) -> Future:
        generator, timeout = self._for_shipping(gap.stream.condition.generator), self.config["timeout"]
        scorers = {
            scorer: replace(scorer, score=self._for_shipping(scorer.score), generator=generator)
            for cell in gap.cells
            for scorer in cell.scorers
        }
        cells = [
            replace(
                cell, estimator=self._for_shipping(cell.estimator), scorers=[scorers[s] for s in cell.scorers]
            )
            for cell in gap.cells
        ]
        owner, level = self.layout.owner(gap.stream.condition.generator), self.config["level"]
        chunk = Chunk(replicates, generator, owner, gap.stream.entropy, cells, level, timeout, backwards)
        return self._backend.submit(workers.supervise, self._setting, dumps(chunk), self._batch, timeout)

    def _for_shipping(self, plugin: Plugin) -> Plugin:
        if id(plugin.function) not in self._pickled:
            self._pickled[id(plugin.function)] = Shipped(dumps(plugin.function), self.layout.owner(plugin))
        return Plugin(self._pickled[id(plugin.function)], plugin.settings, plugin.truth)  # type: ignore[arg-type]


def _count(gaps: list[Gap]) -> int:
    return sum(len(gap.replicates) * len(gap.cells) for gap in gaps)


class _Saver:
    def __init__(self, chunks: Chunks, inputs: Inputs) -> None:
        self.chunks, self.inputs = chunks, inputs
        self.tables, self.saved = list[pa.Table](), time.monotonic()

    def save(self, after_seconds: float) -> None:
        is_due = time.monotonic() - self.saved >= after_seconds
        if self.tables and is_due and not self.inputs.in_doubt:
            table = pa.concat_tables(self.tables).unify_dictionaries().combine_chunks()
            self.chunks.add(table, inputs=self.inputs.record)
            self.tables, self.saved = [], time.monotonic()


@contextmanager
def _saving(chunks: Chunks, inputs: Inputs) -> Iterator[_Saver]:
    """Gathers finished chunks into fewer files, and writes the last of them however the run ends."""
    saver = _Saver(chunks, inputs)
    try:
        yield saver
    finally:
        saver.save(0)
