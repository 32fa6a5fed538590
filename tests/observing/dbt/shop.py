"""A dbt project with a node of every kind."""
# ruff: noqa: E501

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support import write

BIN = Path(sys.executable).parent
PASSWORD = "planted-password"

FILES = {
    "dbt_project.yml": "{name: shop, profile: shop, vars: {floor: 0}, models: {shop: {+materialized: table}}}",
    "seeds/rates.csv": "rate\n2\n",
    "macros/apply.sql": "{% macro apply(f) %}{{ f() }}{% endmacro %}",
    "macros/fee.sql": "{% macro fee() %}1{% endmacro %}\n{% macro unused() %}1{% endmacro %}",
    "models/sources.yml": """
sources:
  - name: raw
    schema: raw
    tables:
      - {name: orders, config: {meta: {dagster: {asset_key: [orders]}}}}
      - {name: regions, config: {meta: {external_location: "../{name}.csv"}}}
models:
  - {name: total, description: All, config: {meta: {factor: 1}}}
""",
    "models/staged.sql": "{{ config(materialized='view') }} select * from {{ source('raw', 'orders') }}",
    "models/rated.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('staged') }}, {{ ref('rates') }}",
    "models/total.sql": """
select sum(amount * rate) * {{ model.config.meta.get('factor', 0) }} + {{ apply(fee) }} as total,
    '{{ env_var("SHOP_REGION", "eu") }}' as region
from {{ ref('rated') }} where amount > {{ var('floor') }}
""",
    "models/ledger.sql": "{{ config(materialized='incremental', alias='book') }} select * from {{ ref('total') }}, raw.extra",
    "snapshots/history.sql": """
{% snapshot history %}
{{ config(unique_key='id', strategy='check', check_cols='all') }} select * from {{ source('raw', 'orders') }}
{% endsnapshot %}
""",
}
FOR_DUCKDB = {
    "models/exported.sql": """
{{ config(materialized='external', location='../exported.parquet') }}
select * from {{ ref('total') }}, {{ source('raw', 'regions') }} as regions (place)
""",
}
RAW = """
create schema raw;
create table raw.orders as select 1 as id, 10 as amount;
create table raw.extra as select 0 as extra;
"""


def make_shop(output=None):
    """Write the project into shop/. Its two targets differ in their schema. By default it is on DuckDB."""
    for name, text in (FILES | ({} if output else FOR_DUCKDB)).items():
        write(f"shop/{name}", text)
    write("regions.csv", "name\nnorth\n")
    output = output or {"type": "duckdb", "path": "{{ env_var('SHOP_FILE', '../wh.duckdb') }}"}
    outputs = {name: {**output, "schema": name} for name in ("dev", "prod")}
    write("shop/profiles.yml", json.dumps({"shop": {"target": "dev", "outputs": outputs}}))


def in_duckdb(sql):
    code = "import duckdb, sys; duckdb.connect('wh.duckdb').execute(sys.argv[1]).close()"
    subprocess.run([sys.executable, "-c", code, sql], check=True)


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def with_dbt(folder=BIN):
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def digested(run, role):
    """The paths of the entries that have a digest."""
    entries = run.get(role, ())
    return {
        entry["path"] for entry in entries if entry.get("digests") or entry.get("table", {}).get("digest")
    }
