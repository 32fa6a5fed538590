"""Run in an Airflow environment: loads each requested DAG as a worker does, then calls `dag.test()`."""

import json
import os
import sys
from datetime import datetime, timezone

from runfacts_airflow import internals

folder = os.environ["AIRFLOW__CORE__DAGS_FOLDER"]
for request in json.loads(sys.argv[1]):
    os.environ["AIRFLOW__RUNFACTS__ENABLED"] = str(request["enabled"])
    bag = internals.dag_bag(os.path.join(folder, request["file"]), folder)
    assert not bag.import_errors, bag.import_errors
    if not internals.IS_AIRFLOW_3:
        bag.sync_to_db()  # Airflow 3's test() does this itself
    date = datetime.fromisoformat(request["date"]).replace(tzinfo=timezone.utc)
    when = {"logical_date" if internals.IS_AIRFLOW_3 else "execution_date": date}
    bag.dags[request["dag"]].test(**when, run_conf=request["conf"])
