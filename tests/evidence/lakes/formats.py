"""The same operations on a Delta and on an Iceberg table, by the real libraries."""

import os
import shutil
from pathlib import Path

import deltalake
import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog


def rows(*ids, day="2024-01-01"):
    return pa.table(
        {"id": pa.array(ids, pa.int64()), "name": [f"n{id}" for id in ids], "day": [day] * len(ids)}
    )


class Delta:
    def __init__(self, path="sales", *, by_day=False):
        self.path, self._by = path, ["day"] if by_day else None

    def append(self, table):
        deltalake.write_deltalake(self.path, table, mode="append", partition_by=self._by)

    def overwrite(self, table, day=None):
        predicate = day and f"day = '{day}'"
        deltalake.write_deltalake(
            self.path, table, mode="overwrite", partition_by=self._by, predicate=predicate
        )

    def merge(self, table):
        merger = deltalake.DeltaTable(self.path).merge(table, "s.id = t.id", "s", "t")
        merger.when_matched_update_all().when_not_matched_insert_all().execute()

    def delete(self, id):
        deltalake.DeltaTable(self.path).delete(f"id = {id}")

    def compact(self):
        assert deltalake.DeltaTable(self.path).optimize.compact()["numFilesRemoved"]

    def vacuum(self):
        assert deltalake.DeltaTable(self.path).vacuum(0, dry_run=False, enforce_retention_duration=False)

    def drop(self):
        shutil.rmtree(self.path)

    def read(self):
        return pa.table(deltalake.DeltaTable(self.path).scan())

    def live_files(self):
        return sorted(map(Path, deltalake.DeltaTable(self.path).file_uris()))


class Iceberg:
    def __init__(self, path="sales", *, by_day=False, **properties):
        self.path, self._by_day = path, by_day
        self._location = path if "://" in path else f"file://{os.path.abspath(path)}"
        properties.setdefault("uri", "sqlite:///:memory:")
        self.catalog = SqlCatalog("test", warehouse=self._location, **properties)
        self.catalog.create_namespace("shop")

    @property
    def table(self):
        if not self.catalog.table_exists("shop.sales"):
            table = self.catalog.create_table("shop.sales", rows(1).schema, self._location)
            if self._by_day:
                table.update_spec().add_identity("day").commit()
        return self.catalog.load_table("shop.sales")

    def append(self, table):
        self.table.append(table)

    def overwrite(self, table, day=None):
        self.table.overwrite(table, *([f"day = '{day}'"] if day else []))

    def merge(self, table):
        self.table.upsert(table, ["id"])

    def delete(self, id):
        self.table.delete(f"id = {id}")

    def compact(self):
        """pyiceberg has no call for it, so this commits what Spark's rewrite_data_files would."""
        from pyiceberg.io.pyarrow import _dataframe_to_data_files

        table = self.table
        with table.transaction() as transaction, transaction.update_snapshot().overwrite() as rewrite:
            for task in table.scan().plan_files():
                rewrite.delete_data_file(task.file)
            for file in _dataframe_to_data_files(table.metadata, self.read(), table.io):
                rewrite.append_data_file(file)
        newest = Path(table.metadata_location.removeprefix("file://"))
        head, _, tail = newest.read_text().rpartition('"operation":"overwrite"')
        newest.write_text(f'{head}"operation":"replace"{tail}')

    def vacuum(self):
        table, live = self.table, self.live_files()
        old = [snapshot.snapshot_id for snapshot in table.snapshots()[:-1]]
        table.maintenance.expire_snapshots().by_ids(old).commit()
        for file in set(Path(self.path).resolve().rglob("*.parquet")) - set(live):
            file.unlink()

    def drop(self):
        self.catalog.drop_table("shop.sales")  # which leaves every file where it is

    def read(self):
        return self.table.scan().to_arrow()

    def live_files(self):
        return sorted(
            Path(task.file.file_path.removeprefix("file://")) for task in self.table.scan().plan_files()
        )
