"""The flight-delay pipeline in Airflow. runfacts sees the files that each task reads and writes."""

import delays
import pandas as pd
from airflow.sdk import DAG, Asset, task

from runfacts_airflow import instrument


def file_of(name: str) -> str:
    return f"{delays.DATA}/out/{name}.parquet"


@task
def departures() -> None:
    delays.departures().to_parquet(file_of("departures"))


@task
def hourly_weather() -> None:
    delays.hourly_weather().to_parquet(file_of("hourly_weather"))


@task
def flights_in_weather() -> None:
    flights, weather = pd.read_parquet(file_of("departures")), pd.read_parquet(file_of("hourly_weather"))
    delays.flights_in_weather(flights, weather).to_parquet(file_of("flights_in_weather"))


# The one declaration. It is not needed, but gives the file a name of our choice.
@task(inlets=[Asset("raw_airlines", uri=delays.AIRLINES)])
def airline_delays(params: dict) -> None:
    flights = pd.read_parquet(file_of("flights_in_weather"))
    delays.airline_delays(flights, params["late_after_minutes"]).to_parquet(file_of("airline_delays"))


@task
def aircraft_delays(secret: str) -> None:
    flights = pd.read_parquet(file_of("departures"))
    delays.aircraft_delays(flights, secret).to_parquet(file_of("aircraft_delays"))


@task
def route_counts() -> None:
    delays.route_counts(pd.read_parquet(file_of("departures"))).to_parquet(file_of("route_counts"))


@task
def spot_check() -> None:
    delays.spot_check(pd.read_parquet(file_of("departures"))).to_parquet(file_of("spot_check"))


with DAG("flights", params={"late_after_minutes": 15}) as dag:
    departed = departures()
    [departed, hourly_weather()] >> flights_in_weather() >> airline_delays()
    departed >> [aircraft_delays("{{ var.value.tail_number_secret }}"), route_counts(), spot_check()]

instrument(dag)
