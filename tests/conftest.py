from pathlib import Path

import pytest
from hypothesis import settings

from simstudy.shared_work import is_one_off

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference():
    """The folder of reference data beside the checkout. Tests that need it skip without it."""
    folder = Path(__file__).parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("../shared/reference is absent")
    return folder


@pytest.fixture(autouse=True)
def kernel_of_the_test(request):
    """Compiling takes far longer than a few fits, so quick tests use the general kernel unless marked."""
    is_compiled = any(map(request.node.get_closest_marker, ("compiled", "slow")))
    token = is_one_off.set(not is_compiled)
    yield
    is_one_off.reset(token)
