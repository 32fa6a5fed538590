"""An audit that Airflow spreads over its workers: one task for each dataset, and all that it came from."""

from airflow.sdk import DAG

from runfacts_airflow import VerifyOperator

with DAG("audit"):
    VerifyOperator.partial(task_id="verify", chain=True).expand(
        ref=["airline_delays", "aircraft_delays", "route_counts", "spot_check"]
    )
