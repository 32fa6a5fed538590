"""Airflow's row in the table of orchestrators."""

from runfacts.adapter.planning import Integration, Target, existing_path


def _find_target(text: str) -> Target:
    path = existing_path(text)
    return Target("airflow", path, path if path.is_dir() else path.parent)


AIRFLOW = Integration(
    find_target=_find_target,
    compiler="runfacts_airflow.plan:compile_drafts",
    distribution="apache-airflow",
    examine="runfacts_airflow.doctor:examine",
)
