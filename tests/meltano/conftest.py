import pytest

from tests.meltano.support import copy_shop


@pytest.fixture
def shop(here):
    return copy_shop(here / "shop")
