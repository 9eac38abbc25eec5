"""Join the folders of a study that was run in parts."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simstudy import store
from simstudy.api.merge_checks import Part, require_one_study
from simstudy.api.own_measures import with_measures
from simstudy.api.results import StudyResults
from simstudy.chunks import CHUNKS, Chunks, notes_on
from simstudy.config.plugins import Resolver
from simstudy.config.scenario import can_vary
from simstudy.contract import InputError, Settings
from simstudy.kinds import as_list, conform
from simstudy.measures import group_index
from simstudy.plan import LABEL, Plugin, plain
from simstudy.report.options import read_options
from simstudy.report.study import write_report
from simstudy.report.view import summary_of
from simstudy.sources import STORED_CODE
from simstudy.study.progress import tell
from simstudy.study.stored import filled_in, key_column

_FIT = ["_condition", "_seed", "replicate", "estimator"]


def merge(
    *studies: str | Path | StudyResults,
    out: str | Path,
    by: str | Sequence[str] = (),
    trust: bool = False,
    ignore_versions: bool = False,
) -> StudyResults:
    """Join studies with other replicates, seeds, conditions or estimators. A fit in several counts once.

    studies: Their folders, or what `run` returned. They must have the same design and code.
    out: The folder of the whole.
    by: Keys that no part sweeps and that tell the parts' conditions apart, such as "dgp.n".
    trust: Run the code stored in the folders, to compute the study's own measures.
    ignore_versions: Accept parts that were run with different versions of libraries.

    >>> import simstudy
    >>> design = dict(
    ...     dgp=lambda rng, n=9: simstudy.Sample(rng.normal(size=n), truth={"mean": 0}),
    ...     estimators={"average": lambda x: {"mean": x.mean()}},
    ...     replicates=20,
    ... )
    >>> first = simstudy.run(**design, out="results/first")
    >>> rest = simstudy.run(**design, first_replicate=21, out="results/rest")
    >>> simstudy.merge(first, rest, out="results/all").summary["n_ok"].tolist()
    [40]
    """
    folders = [one.folder if isinstance(one, StudyResults) else Path(one).expanduser() for one in studies]
    if len(folders) < 2 or None in folders:
        raise InputError("merge needs two or more studies' folders, as in: simstudy merge A B out=ALL")
    parts = [Part.read(Path(str(folder))) for folder in folders]
    keys = list(dict.fromkeys([*(key for part in parts for key in part.results.keys), *as_list(by)]))
    for key in as_list(by):
        if not can_vary(key):
            raise InputError(
                f"by names {key}. Only settings of dgp, estimators, inference and seed can vary."
            )
        if all(part.fixed(key) is None and key not in part.results.keys for part in parts):
            raise InputError(f"by names {key}, which none of the studies sets.")
    require_one_study(parts, keys, conform("ignore_versions", ignore_versions, bool))
    measures = _measures(parts, conform("trust", trust, bool))
    joined = _Joined(parts, keys)
    code = {name: text for part in reversed(parts) for name, text in part.recipe.code.items()}
    recipe = store.Recipe(joined.config() | {"out": str(out)}, code)
    with store.claim(out) as folder:
        provenance = store.provenance(out, recipe.config["scenario"]) | joined.record()
        estimates = filled_in(joined.frame("estimates"), keys)
        frames = joined.frame("diagnostics"), joined.frame("scores")
        results = StudyResults(estimates, keys, recipe.config_in(folder), provenance, *frames, folder=folder)
        _copy_chunks(parts, folder)
        store.write_latest_recipe(folder, recipe)
        results = with_measures(results, measures)
        results.summary = summary_of(results, read_options(results.config["report"]))
        view = results.view()
        cells = list(dict.fromkeys(cell for part in parts for cell in part.record["cells"]))
        inputs = {key: value for part in parts for key, value in part.record["inputs"].items()}
        store.write_results(folder, view.measured(), cells, inputs, refitted=True, code=code)
        write_report(view, results.summary, folder)
    if joined.repeated:
        tell(f"{joined.repeated:,} fits are in more than one folder, and count once.")
    return results


class _Joined:
    """The parts' fits, each once. A later seed's replicates are numbered on from the earlier seeds' last."""

    def __init__(self, parts: Sequence[Part], keys: list[str]) -> None:
        self.parts, self.keys = parts, keys
        numbers: dict[str, int] = {}
        self.conditions: list[Settings] = []
        self._numbers: list[list[int]] = []  # by part, each of its conditions' number in the whole
        for part in parts:
            self._numbers.append([])
            for own in part.record["conditions"]:
                condition = {key: own[key] if key in own else part.fixed(key) for key in keys}
                name = json.dumps(json.loads(json.dumps(condition), parse_int=float))  # 4 is 4.0
                if numbers.setdefault(name, len(numbers)) == len(self.conditions):
                    self.conditions.append(condition)
                self._numbers[-1].append(numbers[name])

        rows = self._stacked("estimates")
        fits = rows.drop_duplicates([*_FIT, "_part"])
        # Another part may not have met the same time-out, say.
        is_spoilt = ~fits["status"].isin(["ok", "omitted", "failed"])
        self._chosen = fits.iloc[np.argsort(is_spoilt, kind="stable")].drop_duplicates(_FIT)[[*_FIT, "_part"]]
        self.repeated = len(fits) - len(self._chosen)
        last = fits.groupby("_seed", sort=False)["replicate"].max()
        self._offsets = last.cumsum() - last
        self._last = int(last.sum())
        self._first = int(fits.loc[fits["_seed"] == last.index[0], "replicate"].min())

    def _stacked(self, name: str) -> pd.DataFrame:
        """The parts' rows, with each one's part, condition, seed and replicate under that seed."""
        frames = []
        for number, part in enumerate(self.parts):
            frame, own_keys = getattr(part.results, name), part.results.keys
            if frame.empty:
                continue
            own = pd.DataFrame(
                {key: key_column([one[key] for one in part.record["conditions"]]) for key in own_keys}
            )
            own = own.assign(_condition=self._numbers[number]).drop_duplicates(own_keys or None)
            frame = frame.merge(own, "left" if own_keys else "cross").drop(columns=own_keys)
            seeds, offsets = np.array(part.record.get("seeds") or [[part.fixed("seed"), 0]], object).T
            block = np.searchsorted(offsets.astype(int), frame["replicate"]) - 1
            seed = "swept" if "seed" in self.keys else seeds[block]
            frames.append(
                frame.assign(
                    _part=number, _seed=seed, replicate=frame["replicate"] - offsets.astype(int)[block]
                )
            )
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()

    def frame(self, name: str) -> pd.DataFrame:
        """The estimates, diagnostics or scores of the whole."""
        if (rows := self._stacked(name)).empty:
            return getattr(self.parts[0].results, name)
        rows = rows.merge(self._chosen)
        rows["replicate"] += rows["_seed"].map(self._offsets)
        rows = rows.iloc[
            np.lexsort([group_index(rows, ["estimator"]), rows["replicate"], rows["_condition"]])
        ]
        named = {
            key: key_column([one[key] for one in self.conditions])[rows["_condition"]] for key in self.keys
        }
        rest = rows.drop(columns=["_part", "_condition", "_seed"]).reset_index(drop=True)
        return pd.concat([pd.DataFrame(named, index=rest.index), rest], axis=1)

    def config(self) -> Settings:
        configs = [part.recipe.config for part in self.parts]
        config = configs[0] | {"first_replicate": self._first, "replicates": self._last - self._first + 1}
        for group in ("estimators", "measures"):
            config[group] = {
                label: entry for one in configs for label, entry in one[group].items()
            } | configs[0][group]
        for key in ("reference", "plugin_folder"):
            config[key] = next((one[key] for one in configs if one[key]), None)
        if self.conditions != self.parts[0].record["conditions"]:
            listed = [
                {key: value for key, value in one.items() if (key, value) != (LABEL, None)}
                for one in self.conditions
            ]
            config |= {"sweep": {}, "conditions": listed}
        return plain(config)

    def record(self) -> Settings:
        code = {name: parts for part in reversed(self.parts) for name, parts in part.record["code"].items()}
        made = [
            {name: part.record.get(name) for name in ("command", "date", "versions", "commit")}
            for part in self.parts
        ]
        seeds = (
            [[int(seed), int(offset)] for seed, offset in self._offsets.items()]
            if len(self._offsets) > 1
            else []
        )
        return {"code": code, "conditions": self.conditions, "seeds": seeds, "parts": made}


def _copy_chunks(parts: Sequence[Part], folder: Path) -> None:
    """So that running the study into the merged folder computes only what no part has."""
    chunks = Chunks(folder)
    for part in parts:
        if part.folder.samefile(folder) or not (part.folder / CHUNKS).is_dir():
            continue
        cells, replicates = (
            pa.array(part.record["cells"]),
            pa.array(part.results.estimates["replicate"].unique()),
        )
        for table in Chunks(part.folder).read(tell):
            kept = table.filter(
                pc.and_(pc.is_in(table["cell"], cells), pc.is_in(table["replicate"], replicates))
            )
            if len(kept):
                chunks.add(kept, inputs=notes_on(table).get("inputs", {}))


def _measures(parts: Sequence[Part], trust: bool) -> dict[str, Plugin]:
    """The study's own measures. Those that are not built in are the folders' code, and run only on trust."""
    measures, left_out = dict[str, Plugin](), list[str]()
    for part in parts:
        resolver = Resolver(_code_folder(part))
        for label, entry in part.recipe.config["measures"].items():
            if label in measures or label in left_out:
                continue
            if "_target_" in entry and not trust:
                left_out.append(label)
            else:
                measures[label] = resolver.measure(label, entry)
    if left_out:
        tell(f"Left out {', '.join(left_out)}, as that runs the folders' code. To allow it, add trust=true.")
    return measures


def _code_folder(part: Part) -> Path:
    """The originals' folder while they are as they ran, since the data that they read may lie beside them."""
    home = part.recipe.config["plugin_folder"]
    if home and store.holds_code(Path(home), part.recipe.code):
        return Path(home)
    return (part.folder / STORED_CODE).resolve()
