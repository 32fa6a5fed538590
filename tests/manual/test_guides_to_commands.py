import pytest

from tests.manual import follow


def test_start_with_a_command(here):
    follow("guides/start-with-a-command.md")


@pytest.mark.services  # for its time alone
def test_start_with_dbt(here):
    follow("guides/start-with-dbt.md")
