import pytest

from simstudy.family import one_off


@pytest.fixture(autouse=True)
def without_compiling():
    with one_off():
        yield
