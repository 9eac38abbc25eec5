"""The files that count as part of plug-ins' code, and which stored fits they make stale.

Each chunk is stored with a record of the files known by then. A file counts for the plug-in that read it.
Unless that plug-in reads it again and again, it may be kept in a module's variable, and so it also counts for
every plug-in that shares a module with the reader.

A file that plug-ins write and that then changes, such as a log, is output and does not count. One that they
write once, such as a cache, counts like any other, but may be deleted.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypedDict

from simstudy.contract import InputError
from simstudy.plan import Plugin
from simstudy.study.cells import Layout
from simstudy.study.fingerprint import digest
from simstudy.study.reads import CHANGED, Seen, contents, is_listing

#: A path is stored relative to the working folder or to the plug-ins', so that a copied project is its own.
_WORKING, _PLUGINS = "working:", "plugins:"


class _StoredUse(TypedDict):
    """A `_Use` in the types of JSON."""

    files: dict[str, str | None]
    modules: list[str]
    private: list[str]
    made: list[str]
    output: list[str]


#: By owner. The owner of the files that a plug-in reads is a digest of its code. That of the files named in
#: its settings is a digest of its code and those names.
Record = dict[str, _StoredUse]


@dataclass
class _Use:
    """One owner's files, by their stored paths."""

    files: dict[str, str | None] = field(default_factory=dict)  # checksums; None if looked for in vain
    modules: set[str] = field(default_factory=set)  # in which it might keep them
    private: set[str] = field(default_factory=set)  # files that count for no other plug-in
    made: set[str] = field(default_factory=set)  # files that plug-ins wrote
    output: set[str] = field(default_factory=set)  # those that they keep changing, which are not in `files`

    def stored(self) -> _StoredUse:
        return _StoredUse(
            files=self.files,
            modules=sorted(self.modules),
            private=sorted(self.private),
            made=sorted(self.made),
            output=sorted(self.output),
        )

    def take_as_output(self, key: str) -> None:
        self.files.pop(key, None)
        self.output.add(key)


class _Reach(NamedTuple):
    """Whose files count for a plug-in."""

    owners: frozenset[str] = frozenset()
    modules: frozenset[str] = frozenset()


class Inputs:
    """One run's view of the files. Each is taken as it was when first seen, as a plug-in's source is."""

    def __init__(self, layout: Layout, folder: str | None, elsewhere: Callable[[str], str | None]) -> None:
        """`folder` is the plug-ins'. `elsewhere` gives the contents of a file that only a cluster has."""
        self._changed: dict[str, set[str]] = {}  # by cell: the paths that made its latest fits stale
        self._layout, self._folder, self._elsewhere = layout, folder or os.getcwd(), elsewhere
        self._key, self._whole = cache(self._stored_path), cache(self._whole_path)
        reach = cache(self._reach)
        self._pinned: dict[str, str | None] = {}
        self._uses: dict[str, _Use] = defaultdict(_Use)
        self._readers: set[str] = set()
        self._named: dict[str, list[str]] = {}
        self._written: set[str] = set()  # whole paths, by this run's plug-ins
        self._unsteady: set[str] = set()  # whole paths, of files whose content has differed in this run
        self._cells = {
            cell.id: [
                reach(plugin)
                for plugin in (stream.condition.generator, cell.estimator, *(s.score for s in cell.scorers))
            ]
            for stream in layout.streams
            for cell in stream.cells.values()
        }

    @property
    def named(self) -> frozenset[str] | None:
        """The files named in the settings of users' plug-ins. None if all plug-ins are built in."""
        paths = (self._whole(key) for keys in self._named.values() for key in keys)
        return frozenset(paths) if self._readers else None

    @property
    def changed(self) -> list[str]:
        """The files that have changed since the study's cells were last fitted."""
        return sorted({path for paths in self._changed.values() for path in paths})

    @property
    def checksums(self) -> dict[str, str | None]:
        return {key: value for use in self._uses.values() for key, value in use.files.items()}

    @property
    def record(self) -> Record:
        return {owner: use.stored() for owner, use in self._uses.items() if use.files or use.output}

    @property
    def in_doubt(self) -> set[str]:
        """Files that have changed in this run, and that no worker has yet reported writing."""
        return self._unsteady - self._written

    def _reach(self, plugin: Plugin) -> _Reach:
        if (reader := self._layout.owner(plugin)) is None:
            return _Reach()
        modules = self._layout.fingerprints.modules(plugin)
        self._readers.add(reader)
        self._uses[reader].modules |= modules

        texts = set(_texts([plugin.defaults | plugin.settings, plugin.depends_on]))
        paths = {path for text in texts for path in (text, os.path.join(self._folder, text))}
        keys = sorted({self._key(path) for path in paths if os.path.isfile(path)})
        namer = digest([reader, keys])
        self._named[namer] = keys
        self._uses[namer].files = {key: self._now(key) for key in keys}
        return _Reach(frozenset([reader, namer]), modules)

    def _stored_path(self, path: str) -> str:
        if not os.path.isabs(path):
            return _WORKING + os.path.normpath(path)
        with suppress(ValueError):  # on another drive
            path = os.path.relpath(path, self._folder)
        return _PLUGINS + path

    def _path(self, key: str) -> str:
        if key.startswith(_WORKING):
            return key.removeprefix(_WORKING)
        return os.path.normpath(os.path.join(self._folder, key.removeprefix(_PLUGINS)))

    def _whole_path(self, key: str) -> str:
        return os.path.abspath(self._path(key))

    def _now(self, key: str) -> str | None:
        if key not in self._pinned:
            path = self._path(key)
            is_here = os.path.exists((os.path.dirname(path) or ".") if is_listing(path) else path)
            self._pinned[key] = contents(path) if is_here else self._elsewhere(path)
        return self._pinned[key]

    def differ_from(self, checksums: Mapping[str, str | None]) -> list[str]:
        """The paths of those files that are no longer as given."""
        return sorted({self._whole(key) for key, value in checksums.items() if self._now(key) != value})

    def stale_cells(self, chunks: Sequence[tuple[Record, set[str]]]) -> list[set[str]]:
        """For each stored chunk's record and cells, the cells whose files have changed since."""
        for record, _ in chunks:  # what only a later chunk showed holds for the earlier ones too
            for owner, stored in record.items():
                self._uses[owner].modules.update(stored["modules"])
                self._uses[owner].private.update(stored["private"])
                self._uses[owner].made.update(stored["made"])
                for key in stored["output"]:
                    self._uses[owner].take_as_output(key)
        return [self._stale(record, cells) for record, cells in chunks]

    def _stale(self, record: Record, cells: set[str]) -> set[str]:
        changed: dict[str, set[str]] = {cell: set() for cell in cells}
        for owner, stored in record.items():
            use = self._uses[owner]
            own = {cell for cell in cells if any(owner in one.owners for one in self._cells[cell])}
            near = {cell for cell in cells if any(use.modules & one.modules for one in self._cells[cell])}
            for key, value in stored["files"].items():
                reached = own if key in use.private else own | near
                if not reached or key in use.output or (key in use.made and self._now(key) is None):
                    continue
                if self._now(key) == value:
                    use.files[key] = value  # so that this run's record covers all the fits that it uses
                else:
                    for cell in reached:
                        changed[cell].add(self._whole(key))
        self._changed |= changed
        return {cell for cell, paths in changed.items() if paths}

    def learn(self, seen: Seen) -> None:
        """Take in what a worker has read and written."""
        self._written |= seen.written
        for owner, files in seen.files.items():
            for reader in [owner] if owner else self._readers:  # what settings read as they load is anyone's
                use = self._uses[reader]
                use.private.update(map(self._key, seen.reread.get(owner, ())))
                for path, value in files.items():
                    self._take_in(use, self._key(path), value)
        if self._written:
            self._find_output(seen.written)

    def _take_in(self, use: _Use, key: str, value: str | None) -> None:
        if key in use.output:
            return
        use.files[key] = pinned = self._pinned.setdefault(key, value)
        if (value != pinned or value == CHANGED) and not is_listing(self._path(key)):
            self._unsteady.add(self._whole(key))

    def _find_output(self, just_written: set[str]) -> None:
        for owner, use in self._uses.items():
            for key in [key for key in use.files if self._whole(key) in self._written]:
                path = self._whole(key)
                if (path in just_written or key not in use.made) and contents(path) != use.files[key]:
                    self._unsteady.add(path)
                use.made.add(key)
                if path in self._unsteady or owner in self._named:
                    use.take_as_output(key)

    def require_unchanged(self) -> None:
        """Call this when no chunk is under way, so that all that plug-ins wrote is known."""
        read = {self._whole(key) for reader in self._readers for key in self._uses[reader].files}
        named = {key for namer in self._named for key in self._uses[namer].files}
        # A named file that no worker was seen to read may have been read at any time.
        unseen = {self._whole(key): self._pinned[key] for key in named if self._whole(key) not in read}
        if edited := self.in_doubt | {path for path, pinned in unseen.items() if contents(path) != pinned}:
            raise InputError(
                f"{min(edited)} changed while the study ran, or differs between its workers, so its fits "
                "would be mixed. Run the command again to use it as it is now. "
                "If it is a plug-in's output, delete it first."
            )


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.path.expanduser(os.fsdecode(value))
    elif isinstance(value, Mapping | list | tuple | set):
        items: Iterable[object] = value.values() if isinstance(value, Mapping) else value
        for item in items:
            yield from _texts(item)
