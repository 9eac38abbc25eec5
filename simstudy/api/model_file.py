"""model.json, which holds a fit's models as plain data. docs/prediction.md gives its format."""

import hashlib
import json
from pathlib import Path

from simstudy.contract import InputError, Settings

NAME = "model.json"
FORMAT = 1


def sealed(content: Settings) -> Settings:
    """As the file will give it back, with its format and checksum."""
    content = {"format": FORMAT, **json.loads(json.dumps(content))}
    return content | {"checksum": _checksum(content)}


def write(model: Settings, folder: Path) -> None:
    (folder / NAME).write_text(json.dumps(model, allow_nan=False) + "\n", encoding="utf-8")


def read(place: Path) -> Settings:
    """From the file, or from its folder."""
    path = place / NAME if place.is_dir() else place
    if not path.is_file():
        raise InputError(
            f"there is no {path}. Name the folder of a fit that stored a model. A fit's notes say why it did "
            "not, if docs/prediction.md lists its estimators."
        )
    damaged = InputError(f"{path} is damaged or was edited. Restore it, or fit the model again.")
    try:
        model = json.loads(path.read_bytes())
        is_later = model["format"] > FORMAT
        is_intact = model.get("checksum") == _checksum(model)
    except ValueError, LookupError, TypeError, RecursionError:
        raise damaged from None
    if is_later:
        raise InputError(
            f"{path} has format {model['format']}, and this version reads {FORMAT}. Upgrade simstudy."
        )
    if not is_intact:
        raise damaged
    return model


def _checksum(model: Settings) -> str:
    """Of the content, so that spacing and line endings may change."""
    content = {key: value for key, value in model.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
