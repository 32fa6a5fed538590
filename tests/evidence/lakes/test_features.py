"""What the formats can do beyond adding and removing files, and tables in S3."""

import json
import struct
import uuid
import zlib
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import StringType

import runfacts
from runfacts.evidence.observe import Observer
from runfacts.model.manifest import Entry
from runfacts.settings import Settings
from tests.evidence.lakes.formats import Delta, Iceberg, rows
from tests.evidence.tables.helpers import digest_of, of_frame
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")
# The example in Delta's protocol, which names this file.
VECTOR, VECTOR_FILE = "ab^-aqEH.-t@S}K{vb[*k^", "ab/deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin"


def look(table=True, path="sales"):
    observer = Observer(Settings(root=str(Path.cwd())))
    return observer.with_table(observer.observe(Entry(id="sales", path=path)), table).entry


def commit(version, *actions):
    write(f"sales/_delta_log/{version:020}.json", "".join(json.dumps(action) + "\n" for action in actions))


def create(fields, features, **configuration):
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": features,
        "writerFeatures": features,
    }
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(
            {"type": "struct", "fields": [{"nullable": True, **field} for field in fields]}
        ),
        "partitionColumns": [],
        "configuration": configuration,
    }
    commit(0, {"protocol": protocol}, {"metaData": metadata})


def add(name, columns):
    pq.write_table(pa.table(columns), f"sales/{name}")
    size = Path("sales", name).stat().st_size
    return {"path": name, "size": size, "partitionValues": {}, "modificationTime": 0, "dataChange": True}


def test_a_deletion_vector_changes_the_rows_and_its_file_is_checked():
    create([{"name": "id", "type": "long", "metadata": {}}], ["deletionVectors"])
    file = add("a.parquet", {"id": [1, 2, 3]})
    commit(1, {"add": file})
    before = look()
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIH", 12346, 1, 0, 0, 16, 1)  # row 1
    held = write(
        f"sales/{VECTOR_FILE}",
        b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)),
    )
    vector = {
        "storageType": "u",
        "pathOrInlineDv": VECTOR,
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": 1,
    }
    with runfacts.record("delete", outputs={"sales": "sales"}):
        commit(2, {"add": {**file, "deletionVector": vector}}, {"remove": file})
    assert digest_of(look().table) == digest_of(of_frame({"id": [1, 3]}))
    assert look(False).same_content(before) is False
    assert cli("verify", "sales").code == 0
    write(held, held.read_bytes()[:-1] + b"x")
    assert cli("verify", "sales").code == 1


def test_mapped_columns_have_their_own_names():
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-7"}
    configuration = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "1"}
    create([{"name": "id", "type": "long", "metadata": mapping}], ["columnMapping"], **configuration)
    commit(1, {"add": add("a.parquet", {"col-7": [1, 2]})})
    assert digest_of(look().table) == digest_of(of_frame({"id": [1, 2]}))


def test_what_cannot_be_read_has_a_reason():
    create([{"name": "id", "type": "long", "metadata": {}}], ["somethingNew"])
    commit(1, {"add": (file := add("a.parquet", {"id": [1]}))})
    assert look().identity and look().table.unresolved == "rows-refused"
    for path, reason in [
        ("../../a.parquet", "file-outside-root"),
        ("/a", "file-outside-root"),
        ("b", "table-file-missing"),
    ]:
        commit(1, {"add": {**file, "path": path}})
        assert look().unresolved == reason
    write(f"sales/_delta_log/{1:020}.json", '{"add": {"pa')
    assert look().unresolved == "damaged-log"
    Path(f"sales/_delta_log/{1:020}.json").unlink()
    commit(2)
    assert look().unresolved == "damaged-log"
    create([], ["catalogManaged"])
    commit(1)
    assert look().unresolved == "catalog-managed"


def test_a_checkpoint_stands_for_the_commits_before_it():
    table = Delta(by_day=True)
    for number, day in enumerate(["a b", "100%", None]):
        with runfacts.record("load", outputs={"sales": "sales"}):
            table.append(rows(number, day=day).cast(rows(1).schema))
    before = look()
    deltalake.DeltaTable("sales").create_checkpoint()
    for version in range(3):
        Path(f"sales/_delta_log/{version:020}.json").unlink()
    assert look() == before and digest_of(before.table) == digest_of(of_frame(table.read()))
    assert cli("verify", "sales").code == 0
    assert "version-expired" in cli("verify", "sales~1").out


def test_a_new_delta_column_is_null_in_the_old_files():
    Delta().append(rows(1))
    deltalake.write_deltalake(
        "sales", pa.table({"id": [2], "vat": [0.5]}), mode="append", schema_mode="merge"
    )
    expected = {"id": [1, 2], "name": ["n1", None], "day": ["2024-01-01", None], "vat": [None, 0.5]}
    assert digest_of(look().table) == digest_of(of_frame(expected))


def test_an_iceberg_schema_changes_with_no_snapshot():
    table = Iceberg()
    with runfacts.record("load", outputs={"sales": "sales"}):
        table.append(rows(1))
    before = look(False)
    table.table.update_schema().rename_column("name", "title").add_column("note", StringType()).commit()
    expected = {"id": [1], "title": ["n1"], "day": ["2024-01-01"], "note": [None]}
    assert digest_of(look().table) == digest_of(of_frame(expected))
    assert look(False).snapshot.version == before.snapshot.version and not look(False).same_content(before)
    assert cli("verify", "sales").verdict == (0, "table-moved-on", "verification-complete")


def test_icebergs_position_deletes_are_applied_and_equality_deletes_are_a_reason():
    def commit_deletes(name, content, columns, **more):
        pq.write_table(pa.table(columns), path := Path("sales/data", name).resolve())
        facts = {"file_format": FileFormat.PARQUET, "partition": Record(), "record_count": 1, **more}
        file = DataFile.from_args(
            content=content, file_path=f"file://{path}", file_size_in_bytes=path.stat().st_size, **facts
        )
        with table.table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            append.append_data_file(file)

    table = Iceberg()
    table.append(rows(1, 2, 3))
    before, (data,) = look(False), table.live_files()
    commit_deletes(
        "a.parquet", DataFileContent.POSITION_DELETES, {"file_path": [f"file://{data}"], "pos": [1]}
    )
    assert digest_of(look().table) == digest_of(of_frame(rows(1, 3)))
    assert look(False).same_content(before) is False
    commit_deletes("b.parquet", DataFileContent.EQUALITY_DELETES, {"id": [1]}, equality_ids=[1])
    assert look().identity and look().table.unresolved == "equality-deletes"


def test_an_iceberg_table_that_was_never_written_has_its_columns():
    assert Iceberg().table.current_snapshot() is None
    assert digest_of(look().table) == digest_of(of_frame(rows(1).slice(0, 0)))


@pytest.mark.services
@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_in_s3(kind, lake, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_S3_ALLOW_UNSAFE_RENAME", "true")
    url = f"{lake.url}/sales"
    write("runfacts.toml", f'tables = true\n[roots]\nlake = "{lake.url}"\n')
    server = {
        "s3.endpoint": lake.server.endpoint,
        "s3.region": "us-east-1",
        "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
    }
    table = Delta(url) if kind is Delta else Iceberg(url, **server)
    for number in 1, 2:
        with runfacts.record("load", outputs={"sales": url}):
            table.append(rows(number))
    (output,) = cli("show", "sales", "--json").json["manifest"]["run"]["outputs"]
    assert output["table"]["digest"] == digest_of(of_frame(rows(1, 2)))
    assert [cli("verify", ref, "--chain").code for ref in ("sales", "sales~1")] == [0, 0]
    live = (
        deltalake.DeltaTable(url).file_uris()
        if kind is Delta
        else [task.file.file_path for task in table.table.scan().plan_files()]
    )
    lake.put({live[0].removeprefix(lake.url + "/"): b"edited"})
    assert cli("verify", "sales").code == 1
