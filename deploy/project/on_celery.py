"""The example's Dagster definitions, with each step sent to a Celery worker."""

import dagster as dg
import dagster_defs
from dagster_celery import celery_executor

URL = {"env": "DAGSTER_CELERY_URL"}

defs = dg.Definitions.merge(
    dagster_defs.defs, dg.Definitions(executor=celery_executor.configured({"broker": URL, "backend": URL}))
)
