import importlib.metadata
import os
from pathlib import Path

import pytest

pytest_plugins = ["tests.fixtures.recorded", "tests.fixtures.buckets", "tests.fixtures.one_step"]

os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    DBT_SEND_ANONYMOUS_USAGE_STATS="false",
    DO_NOT_TRACK="1",
    MELTANO_SEND_ANONYMOUS_USAGE_STATS="false",
    AWS_EC2_METADATA_DISABLED="true",
)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data and conformance cases that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no ../shared folder beside the checkout")
    return folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, which is then the default root and holds the default store."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def offline_dbt(monkeypatch):
    """dagster-dbt calls `dbt --version`, which asks a registry for the latest release."""
    version = importlib.metadata.version("dbt-core").encode()
    monkeypatch.setattr("dagster_dbt.core.resource.check_output", lambda command: version)


@pytest.fixture(autouse=True, scope="session")
def _own_state(tmp_path_factory):
    """Keep the roots that steps remember, and the stores that commands seek, out of the user's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))
    os.environ["AIRFLOW_HOME"] = str(tmp_path_factory.mktemp("airflow"))
