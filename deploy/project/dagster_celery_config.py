"""Celery's settings. The workers of dagster-celery look for a module of this name."""

import os

broker_url = result_backend = os.environ["DAGSTER_CELERY_URL"]
task_acks_late = True  # a step stays in the queue until it ends, so it outlives its worker
worker_prefetch_multiplier = 1
broker_transport_options = {"visibility_timeout": int(os.environ["DAGSTER_REDELIVER_SECONDS"])}
