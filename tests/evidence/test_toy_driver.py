"""A whole table driver, for a database that is a dict. It is the example in docs/architecture.md."""

import pyarrow as pa

import runfacts
from runfacts.evidence import drivers
from runfacts.evidence.problems import TableError
from runfacts.evidence.tables import engine, frames
from runfacts.model.table import ALGORITHM

TABLES = {}


class ToyDriver:
    algorithms = (ALGORITHM,)

    def digest(self, url, name, asked, budget):
        if name not in TABLES:
            raise TableError("not-found")
        return engine.digest(frames.batches(pa.table(TABLES[name])), asked, budget)


TOY = drivers.Database(("toy",), f"{__name__}:ToyDriver", lambda uri, root: [uri.removeprefix(root + "/")])


def test_a_new_database_is_recorded_and_verified(here, monkeypatch):
    monkeypatch.setattr(drivers, "DATABASES", (*drivers.DATABASES, TOY))
    (here / "runfacts.toml").write_text('[roots]\nshop = "toy://shop"\n')

    with runfacts.record("load", outputs={"orders": "toy://shop/orders"}):
        TABLES["orders"] = {"id": [1, 2]}

    TABLES["orders"] = {"id": [2, 1]}
    assert runfacts.verify("orders").status == "pass"
    TABLES["orders"] = {"id": [2, 3]}
    assert runfacts.verify("orders").status == "fail"
