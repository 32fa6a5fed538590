"""What the flight-delay pipeline computes. The Dagster and Airflow versions only wire these together."""

import hmac
import os
from pathlib import Path

import duckdb
import pandas as pd

HERE = Path(__file__).resolve().parent
DATA = os.environ.get("FLIGHTS_DATA", str(HERE / "data"))  # a folder, or a URL such as s3://lake/flights

FLIGHTS = f"{DATA}/raw/flights.csv"
WEATHER = f"{DATA}/raw/weather.csv"
AIRLINES = f"{DATA}/raw/airlines.csv"
DELAYS_SQL = HERE / "airline_delays.sql"


def departures() -> pd.DataFrame:
    """The flights that left New York in 2013."""
    columns = ["time_hour", "origin", "dest", "carrier", "tailnum", "dep_delay"]
    return pd.read_csv(FLIGHTS, usecols=columns).dropna().reset_index(drop=True)


def hourly_weather() -> pd.DataFrame:
    """One reading for each airport and hour."""
    readings = pd.read_csv(WEATHER, usecols=["time_hour", "origin", "precip", "visib"])
    return readings.drop_duplicates(["time_hour", "origin"]).reset_index(drop=True)


def flights_in_weather(flights: pd.DataFrame, weather: pd.DataFrame) -> pd.DataFrame:
    return flights.merge(weather, on=["time_hour", "origin"])


def airline_delays(flights: pd.DataFrame, late_after_minutes: int) -> pd.DataFrame:
    """How often each airline leaves late, in wet and in dry weather."""
    with duckdb.connect() as database:
        database.register("flights", flights)
        database.register("airlines", pd.read_csv(AIRLINES))
        return database.execute(DELAYS_SQL.read_text(), {"late_after_minutes": late_after_minutes}).df()


def aircraft_delays(flights: pd.DataFrame, secret: str) -> pd.DataFrame:
    """The mean delay of each aircraft, under a pseudonym that only the secret's holder can work out."""
    means = flights.groupby("tailnum", as_index=False)["dep_delay"].mean()
    means["tailnum"] = [
        hmac.digest(secret.encode(), tail.encode(), "sha256").hex()[:12] for tail in means["tailnum"]
    ]
    return means


def route_counts(flights: pd.DataFrame) -> pd.DataFrame:
    """Flights on each route, in a new order every time, as a parallel engine would write them."""
    return flights.groupby(["origin", "dest"], as_index=False).size().sample(frac=1, ignore_index=True)


def spot_check(flights: pd.DataFrame) -> pd.DataFrame:
    """A hundred flights to check by eye. The sample has no seed: that is the bug that runfacts finds."""
    return flights.sample(100, ignore_index=True)
