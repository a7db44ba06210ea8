from functools import partial

import pytest

from tests.team.cast import Cast


@pytest.fixture
def make_cast(project, model):
    return partial(Cast, project, model)
