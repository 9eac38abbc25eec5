"""The valid values of the keys in conf/config.yaml."""

from typing import Annotated, Literal

from simstudy.config.files import changed, named_options, read_yaml
from simstudy.config.overrides import assign
from simstudy.contract import Between, InputError, Settings, suggest
from simstudy.kinds import Count, Kind, Positive, Seed, Share, check_values
from simstudy.resources import resource

KINDS: dict[str, Kind] = {
    "description": str | None,
    "replicates": Count,
    "first_replicate": Count,
    "resamples": Annotated[int, Between(2, 10_000)] | None,
    "precision.mcse": Positive | None,
    "precision.measure": str,
    "precision.parameter": str | None,
    "precision.estimator": str | None,
    "precision.max_replicates": Count,
    "seed": Seed,
    "common_random_numbers": bool,
    "level": Share,
    "reference": str | None,
    "report": dict,
    "out": str | None,
    "jobs": Annotated[int, Between(1, 1024)] | Literal[-1] | None,
    "backend.address": str | None,
    "device": Literal["cpu", "gpu"],
    "batch": bool | None,
    "timeout": Positive | None,
    "give_up_after": Count | None,
    "refit": bool | str | list[str],
    "prune": bool,
    "plugin_folder": str | None,
}
TEXT_KEYS = {"scenario", *(key for key, kind in KINDS.items() if kind in (str, str | None))}


def defaults() -> Settings:
    return read_yaml(resource("conf", "config.yaml"))


def unknown_key(key: str, settings: list[str], known: Settings) -> InputError:
    """`settings` are the plug-ins' keys, since `rho=0` is an easy slip for `dgp.rho=0`."""
    meant = [setting for setting in settings if setting.endswith(f".{key}")]
    remedy = f"Did you mean {meant[0]}?" if meant else suggest(key, [*known, *settings])
    return InputError(f"{key} is not a key. {remedy}")


def check_keys(config: Settings) -> None:
    """Complete and conform the study's own keys in place. All their faults are reported together."""
    config |= changed({"precision": defaults()["precision"]}, {"precision": config["precision"]}, "")
    backend = config["backend"]
    if isinstance(backend, dict) and backend.get("name") == "loky" and "address" in backend:
        raise InputError("backend.address is a Dask scheduler's. Add backend=dask.")
    config["backend"] = named_options("backend", backend, "backend")
    nested = {
        f"{group}.{name}": value
        for group in ("precision", "backend")
        for name, value in config[group].items()
    }
    given = {key: value for key, value in (config | nested).items() if key in KINDS}
    for key, value in check_values(given, KINDS).items():
        assign(config, key, value)
