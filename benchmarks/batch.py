"""A chunk of JM2 fits by the GPU's path, on the CPU: its compiled calls, and the work around them."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import jax

from benchmarks.yardstick import cohort
from simstudy.estimators.joint import joint_model
from simstudy.inference import batch

REPLICATES = 1000


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    executable, compiling, calls = batch.executable, [], []

    def timed(*signature: object) -> Callable[..., object]:
        began = time.process_time()
        compiled = executable(*signature)
        compiling.append(time.process_time() - began)

        def run(*arguments: object) -> object:
            began = time.process_time()
            results = jax.block_until_ready(compiled(*arguments))
            calls.append(time.process_time() - began)
            return results

        return run

    fits = [partial(joint_model, cohort(seed), intervals=15) for seed in range(REPLICATES)]
    began = time.process_time()
    with patch.object(batch, "executable", timed):
        results = batch.run_together(fits)
    other = time.process_time() - began - sum(compiling) - sum(calls)
    assert not any(isinstance(result, Exception) for result in results)

    job = f"{REPLICATES} JM2 fits in one batch"
    yield (
        f"{job}: compiled calls",
        f"{len(calls)}, which take {sum(calls) / yardstick:.2f} yardsticks",
        "at most 40",
    )
    each = other / REPLICATES
    yield (
        f"{job}: other work",
        f"{1e3 * each:.1f} ms a replicate, 1/{yardstick / each:.0f} yardstick",
        "1.5 ms",
    )
