"""The flight-delay pipeline in Dagster. The filesystem IO manager stores each asset."""

import dagster as dg
import delays
import pandas as pd

from runfacts_dagster import with_manifests


class Lateness(dg.Config):
    late_after_minutes: int = 15


class Pseudonyms(dg.ConfigurableResource):
    secret: str


@dg.asset
def departures() -> pd.DataFrame:
    return delays.departures()


@dg.asset
def hourly_weather() -> pd.DataFrame:
    return delays.hourly_weather()


@dg.asset
def flights_in_weather(departures: pd.DataFrame, hourly_weather: pd.DataFrame) -> pd.DataFrame:
    return delays.flights_in_weather(departures, hourly_weather)


@dg.asset
def airline_delays(config: Lateness, flights_in_weather: pd.DataFrame) -> pd.DataFrame:
    return delays.airline_delays(flights_in_weather, config.late_after_minutes)


@dg.asset
def aircraft_delays(departures: pd.DataFrame, pseudonyms: Pseudonyms) -> pd.DataFrame:
    return delays.aircraft_delays(departures, pseudonyms.secret)


@dg.asset
def route_counts(departures: pd.DataFrame) -> pd.DataFrame:
    return delays.route_counts(departures)


@dg.asset
def spot_check(departures: pd.DataFrame) -> pd.DataFrame:
    return delays.spot_check(departures)


defs = with_manifests(
    dg.Definitions(
        assets=[
            departures,
            hourly_weather,
            flights_in_weather,
            airline_delays,
            aircraft_delays,
            route_counts,
            spot_check,
        ],
        resources={
            "io_manager": dg.FilesystemIOManager(base_dir=f"{delays.DATA}/out"),
            "pseudonyms": Pseudonyms(secret=dg.EnvVar("TAIL_NUMBER_SECRET")),
        },
    )
)
