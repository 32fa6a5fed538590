"""The flight-delay pipeline in Airflow. Each task declares its files as inlets and outlets."""

import delays
import pandas as pd
from airflow.sdk import DAG, Asset, task

from runfacts_airflow import instrument

RAW_FLIGHTS = Asset("raw_flights", uri=delays.FLIGHTS)
RAW_WEATHER = Asset("raw_weather", uri=delays.WEATHER)
RAW_AIRLINES = Asset("raw_airlines", uri=delays.AIRLINES)


def table(name: str, **extra: str) -> Asset:
    return Asset(name, uri=f"{delays.DATA}/out/{name}.parquet", extra=extra)


DEPARTURES = table("departures")
HOURLY_WEATHER = table("hourly_weather")
FLIGHTS_IN_WEATHER = table("flights_in_weather")
AIRLINE_DELAYS = table("airline_delays", **{"runfacts/code": str(delays.DELAYS_SQL)})
AIRCRAFT_DELAYS = table("aircraft_delays")
ROUTE_COUNTS = table("route_counts")
SPOT_CHECK = table("spot_check")


@task(inlets=[RAW_FLIGHTS], outlets=[DEPARTURES])
def departures() -> None:
    delays.departures().to_parquet(DEPARTURES.uri)


@task(inlets=[RAW_WEATHER], outlets=[HOURLY_WEATHER])
def hourly_weather() -> None:
    delays.hourly_weather().to_parquet(HOURLY_WEATHER.uri)


@task(inlets=[DEPARTURES, HOURLY_WEATHER], outlets=[FLIGHTS_IN_WEATHER])
def flights_in_weather() -> None:
    joined = delays.flights_in_weather(pd.read_parquet(DEPARTURES.uri), pd.read_parquet(HOURLY_WEATHER.uri))
    joined.to_parquet(FLIGHTS_IN_WEATHER.uri)


@task(inlets=[FLIGHTS_IN_WEATHER, RAW_AIRLINES], outlets=[AIRLINE_DELAYS])
def airline_delays(params: dict) -> None:
    flights = pd.read_parquet(FLIGHTS_IN_WEATHER.uri)
    delays.airline_delays(flights, params["late_after_minutes"]).to_parquet(AIRLINE_DELAYS.uri)


@task(inlets=[DEPARTURES], outlets=[AIRCRAFT_DELAYS])
def aircraft_delays(secret: str) -> None:
    delays.aircraft_delays(pd.read_parquet(DEPARTURES.uri), secret).to_parquet(AIRCRAFT_DELAYS.uri)


@task(inlets=[DEPARTURES], outlets=[ROUTE_COUNTS])
def route_counts() -> None:
    delays.route_counts(pd.read_parquet(DEPARTURES.uri)).to_parquet(ROUTE_COUNTS.uri)


@task(inlets=[DEPARTURES], outlets=[SPOT_CHECK])
def spot_check() -> None:
    delays.spot_check(pd.read_parquet(DEPARTURES.uri)).to_parquet(SPOT_CHECK.uri)


with DAG("flights", params={"late_after_minutes": 15}) as dag:
    departed = departures()
    [departed, hourly_weather()] >> flights_in_weather() >> airline_delays()
    departed >> [aircraft_delays("{{ var.value.tail_number_secret }}"), route_counts(), spot_check()]

instrument(dag)
