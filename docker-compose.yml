# The example pipelines on two Celery workers each, with their data and manifests in S3.
# Airflow is at http://localhost:8080 and Dagster at http://localhost:3000. See docs/deployment.md.
name: runfacts

x-checked: &checked
  interval: 10s
  timeout: 30s
  retries: 12
  start_period: 60s

x-pipeline: &pipeline
  build:
    context: .
    dockerfile: deploy/Dockerfile
  env_file: deploy/stack.env
  volumes:
    - ./examples:/examples:ro
    - ./deploy/project:/project:ro

x-airflow: &airflow
  <<: *pipeline
  environment:
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS: "True" # no login, which is why the port is on localhost
    AIRFLOW__CORE__HOSTNAME_CALLABLE: airflow.utils.net.get_host_ip_address # the UI fetches logs from workers
  depends_on:
    redis: { condition: service_healthy }
    data: { condition: service_completed_successfully }
    airflow-migrate: { condition: service_completed_successfully }

x-airflow-worker: &airflow-worker
  <<: *airflow
  command: airflow celery worker
  healthcheck:
    <<: *checked
    test: celery --app airflow.providers.celery.executors.celery_executor.app inspect ping --destination celery@$$(hostname)

x-dagster: &dagster
  <<: *pipeline
  depends_on:
    redis: { condition: service_healthy }
    data: { condition: service_completed_successfully }
    dagster-migrate: { condition: service_completed_successfully }

x-dagster-worker: &dagster-worker
  <<: *dagster
  command: celery --app dagster_celery.app worker --queues dagster --concurrency 1 --loglevel INFO
  healthcheck:
    <<: *checked
    test: celery --app dagster_celery.app inspect ping --destination celery@$$(hostname)

services:
  postgres:
    image: postgres:15.18-bookworm
    environment:
      POSTGRES_DB: airflow
      POSTGRES_PASSWORD: demo-postgres-password
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *checked
      test: pg_isready --host 127.0.0.1 --username postgres

  redis:
    image: redis:7.0.15-bookworm
    healthcheck:
      <<: *checked
      test: redis-cli ping

  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: weed
    command: >-
      server -dir=/data -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=100
      -s3 -s3.ip.bind=0.0.0.0 -s3.config=/etc/s3.json -s3.port.iceberg=0
    ports: ["127.0.0.1:8333:8333"]
    volumes:
      - s3:/data
      - ./deploy/s3.json:/etc/s3.json:ro
    healthcheck:
      <<: *checked
      test: wget -q -O /dev/null http://127.0.0.1:8333/healthz

  data:
    <<: *pipeline
    command: python upload_data.py
    depends_on:
      s3: { condition: service_healthy }

  airflow-migrate:
    <<: *pipeline
    command: airflow db migrate
    depends_on:
      postgres: { condition: service_healthy }

  airflow-ui:
    <<: *airflow
    command: airflow api-server
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *checked
      test: python -c "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/api/v2/monitor/health')"

  airflow-scheduler:
    <<: *airflow
    command: airflow scheduler
    healthcheck:
      <<: *checked
      test: airflow jobs check --job-type SchedulerJob --local

  airflow-dag-processor:
    <<: *airflow
    command: airflow dag-processor
    healthcheck:
      <<: *checked
      test: airflow jobs check --job-type DagProcessorJob --local

  airflow-worker-1: *airflow-worker
  airflow-worker-2: *airflow-worker

  dagster-migrate:
    <<: *pipeline
    command: dagster instance info # the first use makes the tables
    depends_on:
      postgres: { condition: service_healthy }

  dagster-ui:
    <<: *dagster
    command: dagster-webserver --module-name on_celery --working-directory .
    environment:
      DAGSTER_WEBSERVER_HOST: 0.0.0.0
    ports: ["127.0.0.1:3000:3000"]
    healthcheck:
      <<: *checked
      test: python -c "import urllib.request as web; web.urlopen('http://127.0.0.1:3000/server_info')"

  dagster-worker-1: *dagster-worker
  dagster-worker-2: *dagster-worker

volumes:
  postgres:
  s3:
