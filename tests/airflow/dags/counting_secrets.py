"""A secrets backend that holds the planted markers, and notes each call and who made it."""

import os
import traceback

from airflow.secrets.base_secrets import BaseSecretsBackend


def _note(name):
    # Some tests load DAG files through our `dag_bag`, and what those files ask for is their own.
    files = [one.filename for one in traceback.extract_stack() if one.name != "dag_bag"]
    ours = any("/runfacts_airflow/" in file or "/core/runfacts/" in file for file in files)
    with open(os.path.join(os.environ["AIRFLOW__RUNFACTS__ROOT"], "secrets.log"), "a") as stream:
        stream.write(f"{'runfacts' if ours else 'airflow'} {name}\n")


class CountingBackend(BaseSecretsBackend):
    def get_conn_value(self, conn_id, team_name=None):
        _note(conn_id)
        return (
            f"postgres://reader:MARKER-{conn_id}@db.invalid/db"  # a hook that used it would reach no server
        )

    def get_variable(self, key, team_name=None):
        _note(key)
        return f"plain-{key}" if key in ("rate", "zone") else f"MARKER-{key}"
