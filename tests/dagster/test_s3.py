"""Dagster's S3 IO managers, against a real S3 server."""

import pickle

import dagster as dg
import pytest
from blake3 import blake3
from dagster_aws.s3 import S3PickleIOManager, S3Resource, s3_pickle_io_manager, s3_resource

from tests.dagster.helpers import gaps, inputs, metadata, outputs, verify_as_shown
from tests.services.s3 import ALL_KEYS, BUCKET, s3
from tests.support import everything_in

pytestmark = pytest.mark.services

REGIONS = dg.StaticPartitionsDefinition(["eu", "us"])


@dg.asset(partitions_def=REGIONS)
def orders(context: dg.AssetExecutionContext):
    return [context.partition_key]


@dg.asset(partitions_def=REGIONS)
def counted(orders):
    return len(orders)


@pytest.fixture(scope="module")
def server():
    with s3() as running:
        yield running


def resources_for(style, server, prefix):
    if style == "legacy":
        manager = s3_pickle_io_manager.configured({"s3_bucket": BUCKET, "s3_prefix": prefix})
        return {"io_manager": manager, "s3": s3_resource.configured({"endpoint_url": server.endpoint})}
    client = S3Resource(
        endpoint_url=server.endpoint,
        aws_secret_access_key=dg.EnvVar("AWS_SECRET_ACCESS_KEY"),
        aws_access_key_id=dg.EnvVar("AWS_ACCESS_KEY_ID"),
    )
    return {"io_manager": S3PickleIOManager(s3_resource=client, s3_bucket=BUCKET, s3_prefix=prefix)}


@pytest.mark.parametrize(("style", "has_root"), [("pythonic", False), ("legacy", False), ("pythonic", True)])
def test_objects_are_hashed_linked_and_gated(pipeline, server, monkeypatch, style, has_root):
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    prefix = server.folder()
    roots = {"lake": f"s3://{BUCKET}/{prefix}"} if has_root else {}
    defs = pipeline.define(
        [orders, counted], resources=resources_for(style, server, prefix), gate=True, roots=roots
    )
    pipeline.run(defs, partition_key="us")
    result = pipeline.run(defs, partition_key="eu")

    run = pipeline.latest("counted")
    entry = outputs(run)["counted@eu"]
    assert (entry["root"], entry["path"], gaps(run)) == (
        "lake" if has_root else "io.io_manager",
        "counted/eu",
        [],
    )
    assert entry["digests"] == {"blake3": blake3(server.get(BUCKET, f"{prefix}/counted/eu")).hexdigest()}
    assert inputs(run)["orders@eu"]["producers"] == [pipeline.id_of("orders", "eu")]
    assert verify_as_shown(result, "counted", "--chain").code == 0
    ours = everything_in(pipeline.store).decode() + str(metadata(result, "counted"))
    assert not any(key in ours for key in ALL_KEYS)

    server.put(BUCKET, f"{prefix}/orders/eu", pickle.dumps(["edited"]))
    assert verify_as_shown(result, "counted").verdict == (1, "input-digest-mismatch")
    pipeline.run(defs, "counted", partition_key="eu", succeeds=False)
