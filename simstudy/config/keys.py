"""The valid values of the keys in conf/config.yaml."""

from typing import Annotated, Any, Literal

from simstudy.config.files import changed, named_options, read_yaml
from simstudy.config.settings import conform
from simstudy.contract import Between, InputError, suggest
from simstudy.resources import resource

Count = Annotated[int, Between(1, 10_000_000)]
Positive = Annotated[float, Between(0, open=True)]
Seed = Annotated[int, Between(0)]

KINDS: dict[str, Any] = {
    "description": str | None,
    "replicates": Count,
    "precision.mcse": Positive | None,
    "precision.measure": str,
    "precision.parameter": str | None,
    "precision.estimator": str | None,
    "precision.max_replicates": Count,
    "seed": Seed,
    "common_random_numbers": bool,
    "level": Annotated[float, Between(0, 1, open=True)],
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


def defaults() -> dict[str, Any]:
    return read_yaml(resource("conf", "config.yaml"))


def unknown_key(key: str, settings: list[str], known: dict[str, Any]) -> InputError:
    """`settings` are the plug-ins' keys, since `rho=0` is an easy slip for `dgp.rho=0`."""
    meant = [setting for setting in settings if setting.endswith(f".{key}")]
    remedy = f"Did you mean {meant[0]}?" if meant else suggest(key, [*known, *settings])
    return InputError(f"{key} is not a key. {remedy}")


def check_keys(config: dict[str, Any]) -> None:
    """Complete and conform the study's own keys in place. All their faults are reported together."""
    config |= changed({"precision": defaults()["precision"]}, {"precision": config["precision"]}, "")
    if (
        isinstance(backend := config["backend"], dict)
        and backend.get("name") == "loky"
        and "address" in backend
    ):
        raise InputError("backend.address is a Dask scheduler's. Add backend=dask.")
    config["backend"] = named_options("backend", config["backend"], "backend")
    faults = []
    for key, kind in KINDS.items():
        group, _, name = key.rpartition(".")
        holder = config[group] if group else config
        try:
            if name in holder:
                holder[name] = conform(key, holder[name], kind)
        except InputError as error:
            faults.append(str(error))
    if faults:
        raise InputError("\n".join(faults))
