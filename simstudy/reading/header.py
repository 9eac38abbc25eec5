"""Which row of a file is its header, and where in it the wanted columns are."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from simstudy.contract import InputError

HEADER_ROWS = 50  # the header is looked for among this many rows


class Wanted(NamedTuple):
    """The columns to read: these names, and with `others` all the rest."""

    names: Sequence[str]
    others: bool = False

    def likeliest_headers[Place](self, rows: Mapping[Place, Sequence[object]]) -> list[Place]:
        """The rows that hold the most names; or, if none has any, the widest rows."""
        keys = set(map(name_key, self.names))
        scores = {place: len(keys.intersection(map(name_key, row))) for place, row in rows.items()}
        if not any(scores.values()):
            scores = {place: sum(cell != "" for cell in row) for place, row in rows.items()}
        return [place for place, score in scores.items() if score == max(scores.values())]

    def places(self, header: Sequence[object]) -> dict[str, int]:
        """Each name's place in the header. An exact match wins over one in another case."""
        names = [str(name).strip() for name in header]
        keys = [name_key(name) for name in names]
        places: dict[str, int] = {}
        for name in [*self.names, *(filter(None, names) if self.others else ())]:
            found = [place for place, own in enumerate(names) if own == name]
            found = found or [place for place, key in enumerate(keys) if key == name_key(name)]
            if len(found) > 1:
                raise InputError(f"{len(found)} columns are called {name}. Rename all but one.")
            if found and (name in self.names or found[0] not in places.values()):
                places[name] = found[0]
        return places

    def used(self, header: Sequence[object]) -> list[int]:
        return sorted(set(self.places(header).values()))


def name_key(name: object) -> str:
    """What names have in common that differ only in case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def is_among(name: str, names: Iterable[str]) -> bool:
    return name_key(name) in map(name_key, names)
