"""Whether folders are parts of one study. Each refusal names what differs."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from simstudy import store
from simstudy.config.overrides import split_key
from simstudy.config.scenario import can_vary
from simstudy.contract import InputError, Setting, Settings
from simstudy.plan import as_text
from simstudy.report.options import flatten
from simstudy.study.portable import SCRIPT

#: The keys that decide a fit's numbers. `inference` stands under each estimator that takes it.
_DESIGN = ("dgp", "estimators", "scores", "measures", "level", "common_random_numbers")


class Part(NamedTuple):
    folder: Path
    results: store.Results
    record: Settings  # all of provenance.json
    recipe: store.Recipe

    @classmethod
    def read(cls, folder: Path) -> Part:
        results, record = store.read_results(folder), store.read_provenance(folder)
        if "dgp" not in results.config:
            raise InputError(f"{folder} has estimates made elsewhere. Join their tables, and use summarise.")
        if "code" not in record:
            raise InputError(
                f"{folder} is from a release that kept no record of its code. Run its command again."
            )
        return cls(folder, results, record, store.read_recipe(folder, results.config))

    def fixed(self, key: str) -> Setting:
        """The value of a key that this part does not vary."""
        value: Setting = self.results.config
        for name in split_key(key):
            value = value.get(name) if isinstance(value, Mapping) else None
        return value["name"] if key.endswith("inference") and isinstance(value, Mapping) else value


def require_one_study(parts: Sequence[Part], keys: Sequence[str], ignore_versions: bool) -> None:
    for part in parts:
        if "seed" in keys and part.record.get("seeds"):
            raise InputError(
                f"{part.folder} pools several seeds, so seed cannot be a condition. Merge its parts instead."
            )
    for first, second in combinations(parts, 2):
        both = f"{first.folder} and {second.folder}"
        if differing := _design_differences(first, second, keys):
            remedy = "Run one of them again."
            if all(map(can_vary, differing)):
                remedy = f"If those are conditions of one study, add 'by=[{','.join(differing)}]'."
            named = [f"{key} is {values}" for key, values in differing.items()]
            raise InputError(f"{both} have different designs: {'; '.join(named[:5])}. {remedy}")
        if found := _code_differences(first, second, "code"):
            raise InputError(
                f"{both} were run with different code: {'; '.join(found[:5])}. Run one of them again."
            )
        files = [
            *(key.partition(":")[2] for key in _differing(first.record["inputs"], second.record["inputs"])),
            *_differing(
                *(
                    {name: text.splitlines() for name, text in one.recipe.code.items()}
                    for one in (first, second)
                )
            ),
        ]
        if files:
            raise InputError(f"{both} were run with different versions of {', '.join(files[:5])}.")
        if not ignore_versions and (found := _code_differences(first, second, "versions")):
            raise InputError(
                f"{both} were run with different versions of libraries: {'; '.join(found[:5])}. "
                "If that changes no data and no estimate, add ignore_versions=true."
            )


def _differing(first: Mapping[str, Setting], second: Mapping[str, Setting]) -> list[str]:
    return [name for name in first if name in second and first[name] != second[name]]


def _design_differences(first: Part, second: Part, keys: Sequence[str]) -> dict[str, str]:
    """Each key that differs, with its two values."""
    configs = first.results.config, second.results.config
    designs = []
    for config, other in (configs, configs[::-1]):
        referred = [key for key in config if f"${{{key}" in str(config) and key not in ("seed", "replicates")]
        design = {key: config[key] for key in (*_DESIGN, *referred)}
        for group in ("estimators", "measures"):  # either may have some that the other lacks
            design[group] = {label: entry for label, entry in config[group].items() if label in other[group]}
        design["scores"] = {label: entry or {"name": label} for label, entry in config["scores"].items()}
        if any("inference" in split_key(key) for key in keys):
            design["inference"] = config["inference"] if "inference" not in keys else {}
        designs.append({key: _comparable(key, value) for key, value in flatten(design).items()})

    def is_varied(key: str) -> bool:
        spellings = (
            key,
            key.partition(".")[2].partition(".")[2],
        )  # an estimator repeats the study's inference
        return any(
            f"{spelling}.".startswith(f"{varied}.")
            for varied in keys
            for spelling in spellings
            if spelling != "seed"
        )

    return {
        key: " and ".join(as_text(design.get(key, "not set")) for design in designs)
        for key in designs[0] | designs[1]
        if not is_varied(key) and designs[0].get(key) != designs[1].get(key)
    }


def _comparable(key: str, value: Setting) -> Setting:
    """A script's function is known by its fingerprint, and not by the module that it was written to."""
    is_script = key.endswith("._target_") and str(value).startswith(SCRIPT)
    return value.partition(".")[2] if is_script and not key.startswith("measures.") else value


def _code_differences(first: Part, second: Part, kind: str) -> list[str]:
    codes = first.record["code"], second.record["code"]
    return [
        f"{names[0]}, for {plugin}"  # a change to a file changes the definition too, and says more
        for plugin in codes[0]
        if plugin in codes[1] and (names := _differing(*(code[plugin][kind] for code in codes)))
    ]
