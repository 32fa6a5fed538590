storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL
# Workers share no directory that could hold the steps' stdout. Their events are in the database.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
# Runs start at once, so no daemon is needed.
run_coordinator:
  module: dagster.core.run_coordinator
  class: DefaultRunCoordinator
telemetry:
  enabled: false
