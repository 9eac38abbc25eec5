"""The five tables, and one joint-model fit beside plain NumPyro and JAGS."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import Usage, median_cpu, run_simstudy
from benchmarks.yardstick import cohort, jags, plain_numpyro
from simstudy.estimators import joint

joint_model = partial(joint.joint_model, intervals=15)  # the yardstick's model


def measure(yardstick: float) -> Iterator[tuple[str, str, str]]:
    yield from _tables(yardstick)

    fits = [partial(joint_model, cohort(seed)) for seed in range(101)]
    fits[0]()
    began = time.process_time()
    for fit in fits[1:]:
        fit()
    mean = (time.process_time() - began) / 100
    job = "JM2 by maximum likelihood, 1500 subjects, warm, data to SEs"
    yield (
        f"{job}: mean of 100 cohorts",
        f"{1e3 * mean:.1f} ms, {yardstick / mean:.0f} times faster",
        "1000 times",
    )

    same, theirs = median_cpu([partial(joint_model, cohort()) for _ in range(20)]), plain_numpyro()
    rate = statistics.median([_effective_samples_a_second(seed) for seed in range(8)][1:])
    their_rate = theirs.ess / theirs.seconds
    measured = f"{rate:.0f}, {rate / their_rate:.0f} times the yardstick's {their_rate:.0f}"
    yield "JM2 by NUTS, warm: effective samples of α_σ for each CPU second", measured, "25 times"

    paper = jags()
    measured = "not measured: R or JAGS is missing"
    if paper:
        ml, nuts = paper.seconds / same, rate * paper.seconds / paper.ess
        measured = f"{paper.seconds:.0f} s; ours is {ml:,.0f} times faster by ML, {nuts:.0f} by NUTS"
    yield "JM2 by the paper's method, JAGS", measured, ""


def _effective_samples_a_second(seed: int) -> float:
    data, began = cohort(), time.process_time()
    fit = joint_model(data, np.random.default_rng(seed), inference="nuts")
    return fit.models[0].ess[fit.parameters["alpha_sigma"]] / (time.process_time() - began)


def _tables(yardstick: float) -> Iterator[tuple[str, str, str]]:
    with TemporaryDirectory() as folder:

        def reproduce(name: str, *keys: str) -> Usage:
            cache = str(Path(folder, f"{name}-compiled"))
            out = f"out={Path(folder, name)}"
            return run_simstudy("reproduce", *keys, "jobs=2", out, JAX_COMPILATION_CACHE_DIR=cache)

        def shown(usage: Usage) -> str:
            return f"{usage.cpu / yardstick:.1f} yardsticks ({usage.wall:.0f} s on two workers)"

        whole, few = reproduce("all"), reproduce("few", "replicates=100")
        yield "All five tables, empty compilation cache", shown(whole), "10 yardsticks"
        fixed = few.wall - (whole.wall - few.wall) / 9
        job = "Its wall time at no replicates, by the line through 100 and 1000"
        yield job, f"{fixed:.0f} s, {fixed / yardstick:.1f} yardsticks", "10 s"
        yield "Tables 4–6 alone, empty cache", shown(reproduce("jhs", "tables=4,5,6")), "10 yardsticks"
        sizes = f"{few.megabytes:.0f} MB, {whole.megabytes:.0f} MB"
        yield "Largest process, at 100 and 1000 replicates", sizes, "1000 MB"
