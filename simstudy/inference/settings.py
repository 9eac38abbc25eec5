"""The `inference` setting of an estimator. Nothing here imports JAX."""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import yaml

from simstudy.contract import InputError, Setting, suggest
from simstudy.resources import resource

#: A name, or a name with some of its settings.
Inference = str | Mapping[str, Setting]

_RANGES = {
    "chains": (1, 64),
    "warmup": (10, 100_000),
    "draws": (20, 1_000_000),
    "target_acceptance": (0.1, 0.999),
    "max_r_hat": (1, math.inf),
    "min_ess": (0, math.inf),
    "max_divergent": (0, 1),
}


class Sampling(NamedTuple):
    """conf/inference/nuts.yaml explains each."""

    name: str
    chains: int
    warmup: int
    draws: int
    target_acceptance: float
    max_r_hat: float
    min_ess: float
    max_divergent: float
    priors: Mapping[str, float | None]


def sampling(inference: Inference) -> Sampling | None:
    """None for maximum likelihood. A Python caller may give only a few of the settings."""
    given: Mapping[str, Setting] = {"name": inference} if isinstance(inference, str) else inference
    if given.get("name") == "ml":
        return None
    if given.get("name") not in ("bayes", "nuts"):
        raise InputError(f"inference must be ml, bayes or nuts, not {given.get('name')!r}.")
    defaults = _defaults(given["name"])
    for own, known in ((given, defaults._fields), (given.get("priors", {}), defaults.priors)):
        for key in set(own) - set(known):
            raise InputError(f"inference has no setting {key!r}. {suggest(key, known)}")
    return defaults._replace(**given)


def check_inference(inference: Inference) -> None:
    settings = sampling(inference)
    if settings is None:
        return
    for key, (low, high) in _RANGES.items():
        value = getattr(settings, key)
        if not low <= value <= high:
            raise InputError(f"inference.{key} must be from {low} to {high}, not {value}.")
        if Sampling.__annotations__[key] is int and value != int(value):
            raise InputError(f"inference.{key} must be a whole number, not {value}.")
    for key, value in settings.priors.items():
        if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise InputError(f"inference.priors.{key} must be a positive number or null, not {value!r}.")


@cache
def _defaults(name: str) -> Sampling:
    return Sampling(**yaml.safe_load(resource("conf", "inference", f"{name}.yaml").read_text("utf-8")))
