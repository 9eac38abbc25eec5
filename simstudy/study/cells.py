"""Names a study's work by its content. A cell is one estimator on one stream of data sets."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np

from simstudy import global_state
from simstudy.contract import FitError, InputError, Sample, suggest
from simstudy.plan import Condition, Plan, Plugin
from simstudy.process import call_once
from simstudy.sources import users_traceback
from simstudy.study import own_generators, seeds
from simstudy.study.fingerprint import Fingerprints, digest
from simstudy.study.scoring import Scorer
from simstudy.vectors import flattened


@dataclass(eq=False)
class Cell:
    id: str  # a digest of all that its estimates depend on
    label: str
    estimator: Plugin
    entropy: np.ndarray
    owner: str | None  # see `Layout.owner`
    scorers: Sequence[Scorer] = ()

    def fit(self, sample: Sample, replicate: int) -> object:
        call = self.call(sample, replicate)
        self.seed(replicate)
        return call_once(call)

    def seed(self, replicate: int) -> None:
        """Seed the generators that the estimator might use besides its `rng`."""
        seed = seeds.global_seed(self.entropy, replicate)
        global_state.reset(seed)
        own_generators.reset(self._own_generators, seed)

    @cached_property
    def _own_generators(self) -> dict[str, own_generators.OwnGenerator]:
        return {} if self.estimator.is_built_in else own_generators.find(self.estimator.function)

    def call(self, sample: Sample, replicate: int) -> partial:
        supplied = {}
        if self.estimator.takes("rng"):
            supplied["rng"] = seeds.make_rng(self.entropy, replicate)
        if self.estimator.takes("latent"):
            supplied["latent"] = deepcopy(sample.latent)
        return self.estimator.bind(sample.data, **supplied)


@dataclass(eq=False)
class Stream:
    """The data sets of one generator and seed. Conditions that differ only in estimators share one."""

    condition: Condition  # the first to use it
    entropy: np.ndarray
    cells: dict[str, Cell] = field(default_factory=dict)

    def draw(self, replicate: int) -> Sample:
        return draw(self.condition.generator, self.entropy, replicate)


class Layout:
    """A plan's streams and cells. `uses[i]` has the stream of condition i, and its cells by label."""

    def __init__(self, plan: Plan) -> None:
        fingerprints = self.fingerprints = Fingerprints()
        settings, identity = cache(fingerprints.settings), cache(fingerprints.identity)
        common = plan.config["common_random_numbers"]
        streams: dict[str, Stream] = {}
        self.uses: list[tuple[Stream, dict[str, Cell]]] = []
        for condition in plan.conditions:
            generator = condition.generator
            entropy = seeds.data_entropy(condition.seed, generator.name, settings(generator), common)
            source = digest([entropy.tolist(), identity(generator)])
            stream = streams.setdefault(source, Stream(condition, entropy))
            scorers = [
                Scorer(
                    label,
                    score,
                    generator,
                    seeds.entropy("score", entropy.tolist(), label),
                    self.owner(score),
                )
                for label, score in condition.scores.items()
            ]
            # A fit is not stored, only its numbers, so another score means fitting again.
            scored_by = sorted([label, identity(score)] for label, score in condition.scores.items())
            cells = {}
            for label, estimator in condition.estimators.items():
                seeded_by = label if estimator.takes("rng") else None
                name = digest([source, identity(estimator), plan.config["level"], seeded_by, *scored_by])
                own_entropy = seeds.estimator_entropy(entropy, seeded_by)
                cell = Cell(name, label, estimator, own_entropy, self.owner(estimator), scorers)
                cells[label] = stream.cells.setdefault(name, cell)
            self.uses.append((stream, cells))
        self.streams = list(streams.values())
        self.snapshot = fingerprints.snapshot

    def owner(self, plugin: Plugin) -> str | None:
        """The name under which the files that a plug-in reads are recorded. The built-ins read none."""
        return None if plugin.is_built_in else self.fingerprints.code(plugin.function)

    @property
    def cells(self) -> Iterator[Cell]:
        return (cell for stream in self.streams for cell in stream.cells.values())


def draw(generator: Plugin, entropy: np.ndarray, replicate: int) -> Sample:
    call = partial(generator.function, seeds.make_rng(entropy, replicate), **generator.arguments())
    global_state.reset(seeds.global_seed(entropy, replicate))
    drawn = call_once(call)
    if not isinstance(drawn, Sample):
        raise TypeError(f"a generator must return Sample(data=..., truth={{...}}), not {drawn!r:.80}")
    return drawn


def check_suitability(stream: Stream) -> None:
    """Refuse estimators that do not suit the generator, judging by its first sample."""
    cells = [cell for cell in stream.cells.values() if _wants_pilot(cell.estimator)]
    if not cells:
        return
    where = f" at {stream.condition}" if stream.condition.values else ""
    try:
        sample = stream.draw(1)
    except InputError as error:
        raise InputError(f"dgp{where}: {error}") from None
    except Exception:  # it will be recorded against that replicate
        return
    for cell in cells:
        label = f"{cell.label} cannot be used on this generator's data{where}"
        if sample.latent is None and cell.estimator.needs("latent"):
            raise InputError(f"{label}: it needs `latent`, which the generator does not give.")
        for target in cell.estimator.truth.values():
            if isinstance(target, str) and target not in {**sample.truth, **flattened(sample.truth)}:
                raise InputError(
                    f"{label}: there is no truth named {target!r}. {suggest(target, dict(sample.truth))}"
                )
        try:
            cell.estimator.check(label, deepcopy(sample.data))
        except InputError:
            raise
        except FitError:  # a fault of this one sample
            continue
        except Exception as error:
            raise InputError(f"{label}: its check failed.\n{users_traceback(error)}") from None


def _wants_pilot(estimator: Plugin) -> bool:
    named_truth = any(isinstance(target, str) for target in estimator.truth.values())
    return named_truth or hasattr(estimator.function, "check") or estimator.needs("latent")
