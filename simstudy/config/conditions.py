"""Expands a scenario into checked conditions."""

import itertools
import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sized
from functools import partial

from simstudy.config.files import named_options, with_texts
from simstudy.config.keys import check_keys
from simstudy.config.overrides import MAX_CONDITIONS, assign, refuse_too_many, split_key, split_setting
from simstudy.config.plugins import as_entries, is_in_r, require_label
from simstudy.config.scenario import Scenario
from simstudy.contract import InputError, Setting, Settings
from simstudy.kinds import Seed, as_list, conform
from simstudy.plan import LABEL, Condition, Plan, Plugin, plain

MAX_FITS = 100_000_000
_PROSE = ("description", "report")  # in these, a `${` that names no key is text
_AS_TYPED = (*_PROSE, "sweep", "conditions")
_BY_CONDITION = ("dgp", "estimators", "scores")  # these may refer to a swept key


def make_plan(scenario: Scenario) -> Plan:
    config = scenario.config
    config |= _interpolated(config, [key for key in config if key not in (*_BY_CONDITION, *_AS_TYPED)])
    config |= {key: with_texts(config[key], partial(_filled_in, config)) for key in _PROSE}
    check_keys(config)
    config |= {group: as_entries(config[group], group) for group in ("scores", "measures")}
    points = _points(scenario)
    keys = list(dict.fromkeys(key for point in points for key in point))
    plugins: dict[Hashable, Plugin] = {}
    conditions = [_condition(scenario, point, keys, plugins) for point in points]
    conditions = list({_frozen(condition.values): condition for condition in conditions}.values())

    labels = list(dict.fromkeys(label for condition in conditions for label in condition.estimators))
    if not labels:
        raise InputError("the study has no estimators. List some under `estimators`; see `simstudy list`.")
    for key, label in (("reference", config["reference"]), ("precision", config["precision"]["estimator"])):
        if label is not None:
            require_label(label, labels, key)
    if not isinstance(config["refit"], bool):
        config["refit"] = as_list(config["refit"])
        for label in config["refit"]:
            require_label(label, labels, "refit")
    if (fits := len(conditions) * len(labels) * config["replicates"]) > MAX_FITS:
        raise InputError(
            f"the study has {fits:,} fits, and the limit is {MAX_FITS:,}. Split it into several."
        )
    measures = {label: scenario.resolver.measure(label, entry) for label, entry in config["measures"].items()}
    return Plan(_resolved(scenario, keys, conditions[0]), keys, conditions, measures)


def _points(scenario: Scenario) -> list[Settings]:
    """Each listed condition crossed with the sweep."""
    sweep, listed = scenario.config["sweep"], scenario.config["conditions"] or [{}]
    for key in {key for condition in listed for key in condition} - {LABEL}:
        scenario.require_sweepable(key)
        if key in sweep:
            raise InputError(f"{key} is both swept and listed under conditions. Keep one.")
    for key, values in sweep.items():
        sweep[key] = (
            values if isinstance(values, Sized) else list(itertools.islice(values, MAX_CONDITIONS + 1))
        )
        if not len(sweep[key]):
            raise InputError(f"the sweep gives {key} no values.")
    refuse_too_many(len(listed) * math.prod(map(len, sweep.values())))
    sweep |= {key: list(values) for key, values in sweep.items()}
    crossed = [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]
    return [condition | point for condition in listed for point in crossed]


def _condition(
    scenario: Scenario, point: Settings, keys: list[str], plugins: dict[Hashable, Plugin]
) -> Condition:
    """`plugins` remembers those already checked, since conditions share most of them."""
    config, resolver = dict(scenario.config), scenario.resolver
    for key in sorted(point, key=lambda key: key.count(".")):
        if key != LABEL:
            scenario.put(config, key, point[key])
    config |= _interpolated(config, list(_BY_CONDITION))
    named_options("inference", config["inference"], "inference")

    if (generator := _frozen(config["dgp"])) not in plugins:
        plugins[generator] = resolver.generator(config["dgp"])
    estimators = {}
    for label, entry in config["estimators"].items():
        if (estimator := _frozen([label, entry, config["inference"]])) not in plugins:
            plugins[estimator] = resolver.estimator(label, entry, config["level"], config["inference"])
        estimators[label] = plugins[estimator]
    scores = {}
    for label, entry in config["scores"].items():
        if (score := _frozen([label, entry])) not in plugins:
            plugins[score] = resolver.score(label, entry)
        scores[label] = plugins[score]
    condition = Condition({}, conform("seed", config["seed"], Seed), plugins[generator], estimators, scores)
    condition.values = {key: point[key] if key in point else value_of(key, condition, config) for key in keys}
    return condition


def value_of(key: str, condition: Condition, config: Settings) -> Setting:
    """What a key comes to in a condition, whether or not the scenario sets it."""
    place, path = split_setting(key)
    value: Setting = config | {"inference": named_options("inference", config["inference"], "inference")}
    if place:
        plugin = condition.estimators.get(place[1]) if place[1:] else condition.generator
        entry = config["estimators"].get(place[1], {}) if place[1:] else config["dgp"]
        value = entry | plugin.all_settings if plugin else None
    for part in path if place else split_key(key):
        value = value.get(part) if isinstance(value, Mapping) else None
    return value["name"] if key.endswith("inference") and isinstance(value, Mapping) else value


def _frozen(value: object) -> Hashable:
    if isinstance(value, dict):
        return dict, *((name, _frozen(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list, *map(_frozen, value)
    if isinstance(value, bool):  # else True would be 1
        return bool, value
    return value if value is None or isinstance(value, str | int | float) else (object, id(value))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _interpolated(config: Settings, keys: list[str]) -> Settings:
    """Those of `keys` that hold a `${other.key}`, resolved."""
    pending = [key for key in keys if any("${" in text for text in _texts(config[key]))]
    if not pending:
        return {}
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        tree = OmegaConf.create(config | dict.fromkeys(_AS_TYPED), flags={"allow_objects": True})
        found = {key: tree[key] for key in pending}
        return {
            key: OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
            for key, node in found.items()
        }
    except OmegaConfBaseException as error:
        raise InputError(f"cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from None


def _filled_in(config: Settings, prose: str) -> str:
    def value(reference: re.Match[str]) -> str:
        try:
            return str(_interpolated(config | {"it": reference[0]}, ["it"])["it"])
        except InputError:
            return reference[0]

    return re.sub(r"\$\{[\w.:]+\}", value, prose)


def without_references(plan: Plan) -> Settings:
    """The configuration with the value of each `${other.key}` that has one for all conditions."""
    config = dict(plan.config)
    places = {"dgp": config["dgp"]}
    places |= {
        f"{group}.{label}": entry
        for group in ("estimators", "scores")
        for label, entry in config[group].items()
    }
    for place, entry in places.items():
        for name in (name for name, value in entry.items() if "${" in str(value)):
            group, _, label = place.partition(".")
            plugins = (getattr(one, group)[label] if label else one.generator for one in plan.conditions)
            values = [plain(plugin.settings.get(name, entry[name])) for plugin in plugins]
            if all(value == values[0] for value in values):
                assign(config, f"{place}.{name}", values[0])
    return config


def _resolved(scenario: Scenario, keys: list[str], first: Condition) -> Settings:
    """The configuration with every default written out. It can itself be run as a scenario."""
    config = dict(scenario.config)
    inference_varies = any("inference" in split_key(key) for key in keys)

    def in_full(place: list[str], entry: Settings, plugin: Plugin) -> Settings:
        prefix = ".".join(place)
        if {prefix, f"{prefix}.name", f"{prefix}._target_"} & set(keys):
            return entry
        identity = {"name": entry.get("name", place[-1])}
        if "_target_" in entry or is_in_r(entry):
            identity = {key: entry[key] for key in (("r", "function") if is_in_r(entry) else ("_target_",))}
        defaults = {
            name: value
            for name, value in plugin.defaults.items()
            if _is_plain(value) and not (place[1:] and name in ("level", "inference"))
        }
        settings = defaults | scenario.find(config, place)[1]
        if place[1:] and plugin.takes("inference") and not inference_varies:
            settings["inference"] = plugin.settings["inference"]
        return identity | {
            name: v for name, v in settings.items() if f"{prefix}.{name}" not in config["sweep"]
        }

    full: Settings = {
        "dgp": in_full(["dgp"], config["dgp"], first.generator),
        "estimators": {
            label: in_full(["estimators", label], entry, first.estimators[label])
            for label, entry in config["estimators"].items()
        },
    }
    if not inference_varies or not isinstance(config["inference"], dict):
        full["inference"] = named_options("inference", config["inference"], "inference")
    resolved = plain(config | full)
    has_own_code = "_target_" in str(resolved) or any(map(is_in_r, resolved["estimators"].values()))
    return resolved | {"plugin_folder": scenario.resolver.folder if has_own_code else None}


def _is_plain(value: object) -> bool:
    """Whether YAML can hold this value."""
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return type(value) in (type(None), bool, int, float, str)
