import pytest

pytest.register_assert_rewrite("estimators.oracles")
