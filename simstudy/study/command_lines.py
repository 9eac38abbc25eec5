"""The paths that a command line might name."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress

Argument = str | bytes | os.PathLike
#: The shell's own output files, which are no input even if a command leaves them as they were.
_REDIRECTED = re.compile(r""">>?\s*("[^"]*"|'[^']*'|[^\s;|&]+)""")
_QUOTED = (re.compile(r'"([^"]+)"'), re.compile(r"'([^']+)'"))
_BARE = re.compile(r"""[^\s"'();,|&<>=]+""")
_MODULE = re.compile(r"(?:^|\s)-m\s+([\w.]+)")
#: A longer argument is data, in which a search for names would be slow.
_LONGEST_ARGUMENT = 10_000


def paths_in(command: Argument | Iterable[Argument], folder: str) -> set[str]:
    """Every word that could be a path, in a shell string or in a list of arguments, joined to `folder`.

    That includes `--file=fit.R`, `-e 'source("fit.R")'`, `cd r && Rscript fit.R` and `python -m fit`.
    """
    parts: Iterable[Argument] = [command] if isinstance(command, Argument) else command
    arguments = [text for text in map(os.fsdecode, parts) if len(text) < _LONGEST_ARGUMENT]
    words = {word for argument in arguments for word in _words(argument) if "\0" not in word}
    words |= {f"{name.replace('.', '/')}.py" for name in _MODULE.findall(" ".join(arguments))}
    paths = {os.path.join(folder, word) for word in words}
    if "cd" in words:
        paths |= {os.path.join(inner, word) for inner in filter(os.path.isdir, paths) for word in words}
    paths |= {match for path in paths if "*." in path for match in glob.glob(path)}
    if arguments and (program := shutil.which(arguments[0])):
        paths.add(program)
    return paths


def _words(argument: str) -> Iterator[str]:
    text = os.path.expandvars(_REDIRECTED.sub(" ", argument))
    found = [text, text.partition("=")[2], *_BARE.findall(text)]
    for quoted in _QUOTED:
        found += quoted.findall(text)
    with suppress(ValueError):  # unbalanced quotes
        found += shlex.split(text)
    return (os.path.expanduser(word) if word.startswith("~") else word for word in found if word)
