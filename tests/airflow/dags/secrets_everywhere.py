"""An Airflow DAG with a planted secret in every place that is known to leak."""

import os

from either_airflow import DAG, Asset, BashOperator, Param, Variable, note, task
from own_operators import QueryOperator, Setting

BAKED = Variable.get("read_at_parse_time")
FROM_THE_SHELL = os.getenv("PLANTED")

with DAG(
    "secrets",
    schedule=None,
    params={"region": "eu", "baked": BAKED, "login": Param("", type="string", format="password")},
):
    QueryOperator(
        task_id="query",
        sql="sql/report.sql",
        settings=[Setting("{{ var.value.pod_token }}")],
        image="registry.example/etl:1.4",
        conn_id="declared_only",
    )
    BashOperator(
        task_id="shell",
        bash_command=f"true {BAKED} {{{{ conn.get('smtp').password }}}}",
        env={"API_TOKEN": "MARKER-env", "MODE": "{{ var.value.mode }}", BAKED: "as a key"},
    )

    @task(
        inlets=[Asset("x-db://reader:MARKER-uri@host/db"), Asset("x-web://host/file?signature=MARKER-query")],
        outlets=[Asset("x-db://writer:MARKER-outlet@host/out", extra={"note": "MARKER-extra"})],
    )
    def arguments(baked_in, nested, by_key, templated, dsn, link, size):
        note("rendered.log", f"{baked_in} {templated}")
        return templated

    @task
    def each(value):
        note("rendered.log", str(value))

    result = arguments(
        BAKED,
        nested={"plain": "kept", "inner": [FROM_THE_SHELL]},
        by_key={BAKED: 1},
        templated="{{ conn['api'].password }}",
        dsn="MARKER-named",
        link="https://user:MARKER-link@host/",
        size=3,
    )
    each(result)
    each.override(task_id="each_mapped").expand(value=[BAKED, "{{ var.value.mapped }}"])
