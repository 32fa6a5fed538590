"""What a store has a history of: its datasets, their partitions, and its steps."""

import pytest

import runfacts
from runfacts.settings import load_settings
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Scope
from runfacts.store.store import Store
from tests.support import write


def test_datasets_partitions_and_steps_are_named(place):
    for day in ("mon", "tue", "mon", "mon", "mon", "wed"):
        with runfacts.record("daily", outputs={"sales": {"path": day, "partition": day}}, store=place.url):
            write(day, day)
    with runfacts.record("once", outputs={"rates": "rates"}, store=place.url):
        write("rates", "1")
    with pytest.raises(KeyError), runfacts.record("broken", outputs={"never": "never"}, store=place.url):
        raise KeyError

    catalog = Catalog(Store(load_settings({"store": place.url})))
    assert catalog.datasets() == ["never", "rates", "sales"]
    assert (catalog.partitions_of("sales"), catalog.partitions_of("rates")) == (["mon", "tue", "wed"], [])
    assert catalog.steps() == ["broken", "daily", "once"]
    assert [attempt.record.outcome for attempt in catalog.attempts_of_step("broken", Scope())] == ["failed"]
