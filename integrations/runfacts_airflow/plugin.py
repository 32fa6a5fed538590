"""The plugin that links each task's page to its manifest, on Airflow 3."""

from airflow.plugins_manager import AirflowPlugin


class RunfactsPlugin(AirflowPlugin):
    name = "runfacts"
