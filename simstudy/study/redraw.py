"""One replicate's data, drawn again outside its study."""

import pickle
import sys
import uuid
from contextlib import suppress

from simstudy.contract import Sample
from simstudy.study import workers
from simstudy.study.cells import Layout, Stream
from simstudy.study.in_worker import Setting
from simstudy.study.repeatable import content_of
from simstudy.study.shipping import dumps


def redraw(layout: Layout, stream: Stream, replicate: int) -> Sample:
    """Draw in this process, where a debugger works, but return a worker's data if those differ.

    Workers fix the order of sets through PYTHONHASHSEED, which a running process cannot change.
    """
    sample, generator = stream.draw(replicate), stream.condition.generator
    if generator.is_built_in:
        return sample
    run = uuid.uuid4().hex
    setting = Setting(run, run, layout.snapshot, list(sys.path), "cpu", named=frozenset())
    with suppress(Exception):  # such as data that cannot be pickled
        theirs = pickle.loads(workers.draw(setting, dumps((generator, stream.entropy, replicate))))
        if content_of(theirs) != content_of(sample):
            return theirs
    return sample
