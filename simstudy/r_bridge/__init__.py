"""An R function as an estimator. Each script has an R process of its own, which lasts for the run."""

import math
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simstudy.contract import CrashError, Data, Estimate, Fit, FitError, InputError, Setting
from simstudy.r_bridge import session
from simstudy.r_bridge.serialise import serialised

#: A call that reads a file whose name stands in the script.
_READS = re.compile(
    r"""\b(?:source|load|readRDS|read[._]\w+|sourceCpp)\(\s*(?:file\s*=\s*)?["']([^"'\n]+)["']"""
)
_PARTS = len(Estimate.__slots__)  # worker.R gives these columns, in this order


class RError(RuntimeError):
    """R raised an error."""


@dataclass(frozen=True)
class RFunction:
    name: str
    script: str  # the file's name
    text: str  # as the study started
    folder: str  # R's working folder
    files: tuple[str, ...]  # the script, and those that it is seen to read

    @classmethod
    def read(cls, path: Path, name: str, folder: Path) -> RFunction:
        if not shutil.which(session.PROGRAM):
            raise InputError(
                f"{path.name} needs R, and there is no {session.PROGRAM} on the PATH. Install R from "
                "r-project.org, or with: apt install r-base-core"
            )
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeError:
            raise InputError(f"{path} is not in UTF-8. Save it again in that encoding.") from None
        files = [path]
        for script in files:  # which grows meanwhile
            if script.suffix.lower() == ".r":
                named = (folder / found for found in _READS.findall(script.read_text("utf-8", "replace")))
                files += [file for file in dict.fromkeys(named) if file.is_file() and file not in files]
        return cls(name, path.name, text, str(folder), tuple(map(str, files)))

    @property
    def identity(self) -> list[object]:
        """What its results depend on besides its files, wherever they lie."""
        bridge = sorted(path for path in Path(__file__).parent.iterdir() if path.suffix in (".py", ".R"))
        return [self.name, self.text, [path.read_text(encoding="utf-8") for path in bridge]]

    def __call__(self, data: Data, rng: np.random.Generator, level: float, **settings: Setting) -> Fit:
        seed = int(rng.integers(2**31 - 1))
        request = serialised(
            {"name": self.name, "data": data, "seed": seed, "level": level, "settings": settings}
        )
        try:
            reply = session.of(self.script, self.text, self.folder).ask(request)
        except CrashError:  # as for a worker, one death only causes a retry
            reply = session.of(self.script, self.text, self.folder).ask(request)
        return _as_fit(reply)


def _as_fit(reply: bytes) -> Fit:
    count = int.from_bytes(reply[:4], "little")
    numbers = np.frombuffer(reply, "<f8", count * _PARTS, offset=4).reshape(_PARTS, count).T.tolist()
    status, *texts = reply[4 + 8 * count * _PARTS :].decode(errors="replace").split("\0")[:-1]
    if status != "ok":
        raise (FitError if status == "failed" else RError)(texts[0])
    estimates = {}
    for name, (estimate, *rest) in zip(texts[:count], numbers, strict=True):
        given = Estimate(estimate, *(None if math.isnan(value) else value for value in rest))
        if math.isnan(estimate) and given.p_value is not None:  # a joint test
            given.estimate = None
        estimates[name] = given
    return Fit(estimates, warnings=[f"R warning: {words}" for words in texts[count:]])
