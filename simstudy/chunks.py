"""The fits that a study has finished so far, from which it resumes."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy import outputs
from simstudy.outputs import replacing

CHUNKS = "chunks"
_NOTES = b"simstudy"  # the key in a chunk's metadata

#: A row of a chunk is an estimate, a failure (no parameter) or a diagnostic (its value in `estimate`).
#: A cell is one estimator on one generator: a digest of the seed, both settings and both sources.
#: A score is stored as a diagnostic that has one of these for its status, and its label for its message.
SCORE, SCORE_ERROR = "score", "score_error"
TEXTS = ("cell", "parameter", "status", "message")
NUMBERS = ("truth", "estimate", "se", "lower", "upper", "p_value", "seconds")
CHUNK_SCHEMA = pa.schema(
    [(name, pa.dictionary(pa.int32(), pa.string())) for name in TEXTS]
    + [("replicate", pa.int64()), ("diagnostic", pa.bool_())]
    + [(name, pa.float64()) for name in NUMBERS]
)


class Chunks:
    """The finished fits of every run into one folder, in numbered files that are never changed.

    A file is named `NUMBER-CHECKSUM.parquet`. One from the first release has only the number.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder / CHUNKS
        self.folder.mkdir(exist_ok=True)
        self._last = max((int(path.name[:8]) for path in self._files("parquet", "damaged")), default=0)

    def _files(self, *suffixes: str) -> list[Path]:
        name = re.compile(rf"\d{{8}}(-[0-9a-f]{{16}})?\.({'|'.join(suffixes)})")
        return sorted(path for path in self.folder.iterdir() if name.fullmatch(path.name))

    def read(self, tell: Callable[[str], None]) -> Iterator[pa.Table]:
        """Each chunk, oldest first. A damaged one is renamed, and so its fits count as missing."""
        for path in self._files("parquet"):
            content = path.read_bytes()
            try:
                if path.stem[9:] not in ("", _checksum(content)):
                    raise ValueError
                file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
                table = file.read(use_threads=False)
                yield table.cast(CHUNK_SCHEMA).replace_schema_metadata(table.schema.metadata)
            except OSError, ValueError, pa.ArrowException:
                path.replace(path.with_suffix(".damaged"))
                tell(f"{path} is damaged. It is set aside, and its replicates will be computed again.")

    def add(self, table: pa.Table, **notes: object) -> None:
        """Store these rows, with `notes` on them in JSON."""
        noted, unnamed = table.replace_schema_metadata({_NOTES: json.dumps(notes)}), self.folder / ".next"
        with replacing(unnamed) as temporary:
            pq.write_table(noted, temporary, use_dictionary=list(TEXTS))
        unnamed.replace(self.folder / f"{self._last + 1:08d}-{_checksum(unnamed.read_bytes())}.parquet")
        self._last += 1

    def prune(self, keep: pa.Table, **notes: object) -> None:
        """Delete everything stored but `keep`."""
        obsolete = self._files("parquet", "damaged")
        self.add(keep, **notes)
        for path in obsolete:
            path.unlink()
        outputs.delete_archives(self.folder.parent)


def notes_on(chunk: pa.Table) -> dict[str, Any]:
    return json.loads((chunk.schema.metadata or {}).get(_NOTES, "{}"))


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
