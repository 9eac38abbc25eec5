"""Random streams. Any change here changes every study's data."""

import hashlib
import json
import sys
from collections.abc import Mapping

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence


def entropy(*parts: object) -> np.ndarray:
    """128 bits that depend only on these plain values."""
    text = json.dumps(parts, sort_keys=True)
    return np.frombuffer(hashlib.sha256(text.encode()).digest()[:16], "<u4").astype(np.uint32)


def data_entropy(seed: int, generator: str, settings: Mapping[str, object], common: bool) -> np.ndarray:
    """With common random numbers, the settings play no part."""
    return entropy("data", seed, generator, {} if common else settings)


def estimator_entropy(data: np.ndarray, label: str | None) -> np.ndarray:
    return entropy("estimator", data.tolist(), label)


def make_rng(entropy: np.ndarray, replicate: int) -> Generator:
    """The stream of `SeedSequence(entropy, spawn_key=(replicate,))`, which is slower to make."""
    words = np.frombuffer(entropy.tobytes() + replicate.to_bytes(4, sys.byteorder), np.uint32)
    return Generator(PCG64(SeedSequence(words)))


def global_seed(entropy: np.ndarray, replicate: int) -> int:
    """For the global generators. No two replicates of a stream agree even in its last 32 bits."""
    bits = int.from_bytes(entropy.tobytes(), "little")
    return bits + (bits >> 64 | 1) * replicate
