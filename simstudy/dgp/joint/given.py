"""Settings that are one value for all, or are given by cause, marker, stratum or term."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import SimpleNamespace

from simstudy.contract import InputError, Setting, suggest

Path = tuple[str, ...]


class Given:
    """Finds each parameter's value, and remembers which values nothing asked for."""

    def __init__(self, settings: SimpleNamespace) -> None:
        self._settings = settings
        self._used: defaultdict[str, set[Path]] = defaultdict(set)
        self._keys: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def get(self, setting: str, *keys: str, default: Setting = None) -> Setting:
        """Nested mappings may name any of the `keys`. What they leave unnamed shares the value."""
        self._keys[setting] |= dict.fromkeys(filter(None, keys))
        for path, value in _matches(getattr(self._settings, setting), keys):
            self._used[setting].add(path)
            return value
        return default

    def terms(self, setting: str, owner: str, owners: Collection[str]) -> list[str]:
        """The terms for which one of the markers or causes has a coefficient."""
        paths = [path for path, _ in _leaves(getattr(self._settings, setting))]
        own = [path for path in paths if all(key == owner for key in path if key in owners)]
        return [key for path in own for key in path if key not in owners]

    def refuse_unused(self, remedies: Mapping[str, str]) -> None:
        """A value that plays no part would be mistaken for one that does. `remedies` are by setting."""
        for setting, remedy in remedies.items():
            for path, value in _leaves(getattr(self._settings, setting)):
                if path in self._used[setting]:
                    continue
                name, known = ".".join([setting, *path]), self._keys.get(setting)
                unknown = [key for key in path if key not in (known or ())]
                if unknown and known is not None:
                    choices = f"{suggest(unknown[0], known)} {remedy}" if known else "Give it one value."
                    raise InputError(f"{name}: {setting} applies to no {unknown[0]!r}. {choices}".strip())
                if value != 0:  # which is as good as absent
                    raise InputError(f"{name} plays no part in this model. {remedy}".strip())


def _matches(value: Setting, keys: Sequence[str], path: Path = ()) -> Iterator[tuple[Path, Setting]]:
    if isinstance(value, Mapping):
        for place, key in enumerate(keys):
            if key in value:
                yield from _matches(value[key], [*keys[:place], *keys[place + 1 :]], (*path, key))
    elif value is not None:
        yield path, value


def _leaves(value: Setting, path: Path = ()) -> Iterator[tuple[Path, Setting]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, (*path, str(key)))
    elif value is not None:
        yield path, value
