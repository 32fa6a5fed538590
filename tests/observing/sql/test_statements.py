"""Reading SQL: the tables are right or the statement is not understood, and never silently wrong."""

# ruff: noqa: E501

import logging
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runfacts.observing.sql.statements import effects

# Each line is a statement and what it does. "?" is not understood, and "-" is nothing.
CASES = {
    "duckdb": r"""
from orders => read orders
SELECT * FROM Raw.Orders o JOIN "Line Items" l USING (id) => read raw.orders, read line items
create or replace table t as from 'data/orders.csv' => read_file data/orders.csv, create t
create table if not exists t (a int references other(a)) => ensure t
insert into t by name select * from read_parquet(['a.parquet', 'b/*.parquet']) => read_file a.parquet, read_file b/*.parquet, change t
insert or replace into t values (1, 'from x; drop table y') => change t
insert into t values ((select max(a) from u)) => read u, change t
copy (select * from t where a > 1) to 'out.csv' (header) => read t, write_file out.csv
copy t to 'out' (format parquet, partition_by (day)) => read t, write_file out
copy t from 'in.csv' => read_file in.csv, change t
select * from read_csv(?, header = true) where a = ? => read_file $1
select * from read_json_auto($path) => read_file $path
select * from read_csv('a' || '.csv') => ?
with orders as (select * from orders) select * from orders => read orders
with recursive r as (select 1 n union all select n + 1 from r) from r => -
update t set a = u.a from u where t.id = u.id => read u, change t
delete from t using u where t.id = u.id => read u, change t
delete from t => replace t
pivot sales on year using sum(amount) => read sales
create temp table s as from t => read t, temporary s
create view v as select * from t => view v
alter table t_new rename to t => rename t_new
create secret s (type s3, secret 'hunter2') => -
from query_table('t') => ?
call dbgen(sf = 1) => ?
summarize t => read t
select * from delta_scan('lake/t') => read_file lake/t
select * from a asof join b on a.t >= b.t => read a, read b
set variable n = (select count(*) from t) => read t
merge into t using u on t.id = u.id when matched then update set a = u.a => read u, change t
from range(10) => -
prepare p as select * from t => ?
alter table t rename a to b => change t
create or replace table wide as pivot sales on year using sum(amount) => read sales, create wide
create table Übersicht_A as from "Äpfel" => read Äpfel, create Übersicht_a
""",
    "sqlite": r"""
insert into stock values (1, ?, 'new') on conflict (id) do update set n = excluded.n => change stock
replace into t (a) select a from u => read u, change t
update or ignore t set a = :a where b in (select b from u) => read u, change t
select * from [odd name] join `other` => read odd name, read other
select * from t where a in allowed => read t, read allowed
create table t (id integer primary key, n, note) => create t
create table t (id integer primary key) without rowid => create t
create trigger x after insert on t begin insert into log values (1); end => ?
create virtual table f using fts5(a) => ?
pragma journal_mode = wal => -
drop table if exists t => drop t
create index i on t (a) => -
vacuum into 'copy.db' => ?
select * from t indexed by i => read t
alter table t add column b text => change t
""",
    "postgres": r"""
select * from orders where day = %(day)s and note like 'a%%' => read orders
INSERT INTO "Totals" (a) VALUES (%s) RETURNING id => change Totals
with moved as (delete from a returning *) insert into b select * from moved => change b, change a
copy t (a, b) from stdin with (format csv) => change t
copy (select * from t) to stdout => read t
copy t from '/srv/in.csv' => change t, ?
truncate a, s.b => replace a, replace s.b
truncate a cascade => replace a, ?
select * into fresh from t => read t, create fresh
select load_orders() => call load_orders
call refresh_all() => ?
do $$ begin insert into t values (1); end $$ => ?
create function f() returns void as $$ delete from t; $$ language sql => define f
refresh materialized view m => ?
create materialized view m as select * from t => read t, create m
select * from t, lateral (select * from u where u.a = t.a) x for update of t => read t, read u
create table c (like p including all) => read p, create c
table orders => read orders
alter table if exists s.t rename "A" to b => change s.t
alter table t rename to u => rename t
select set_config('search_path', 'raw', false) => ?
explain analyze delete from t where a => change t
explain delete from t => -
begin; delete from t where day = '2024-01-01'; insert into t select * from s; commit => begin, change t, read s, change t, commit
select extract(year from day), substring(a from 2) from t -- from u => read t
""",
    "snowflake": r"""
merge into dw.core.orders t using stage.orders s on t.id = s.id when not matched then insert (id) values (s.id) => read STAGE.ORDERS, change DW.CORE.ORDERS
create or replace transient table a clone b => read B, create A
insert overwrite into a select * from b qualify row_number() over (order by x) = 1 => read B, replace A
copy into t from @my_stage/orders => change T, ?
select * from identifier($name) => ?
select f.value from t, lateral flatten(input => t.tags) f => read T
alter table a swap with b => ?
use warehouse big => -
create schema a clone b => ?
create or replace schema a => ?
insert all into a into b select * from c => ?
""",
    "bigquery": r"""
select * from `my-project.sales.Orders` o, unnest(o.items) => read my-project.sales.Orders
create or replace table sales.daily partition by day as select * from sales.raw => read sales.raw, create sales.daily
select * from `p.d.events_*` => ?
merge sales.t t using sales.u u on t.id = u.id when matched then delete => read sales.u, change sales.t
export data options (uri = 'gs://b/*.csv') as select * from d.t => ?
delete from d.t where true # all of it => change d.t
execute immediate 'drop table d.t' => ?
""",
    "mysql": r"""
insert into t (a) values (%s) on duplicate key update a = values(a) => change t
delete o from orders o join gone g on o.id = g.id => read gone, change orders
update a join b on a.id = b.id set b.x = 1 => read b, ?, change a
load data infile 'x.csv' into table t => ?
select 'it\'s; from x' from `shop`.`Orders` => read shop.Orders
""",
}


def told(text, dialect):
    def words(effect):
        if effect.kind == "unknown":
            return "?"
        file = effect.location if isinstance(effect.location, str) else f"${effect.location.key}"
        return f"{effect.kind} {file if effect.kind.endswith('file') else '.'.join(effect.name)}".strip()

    return ", ".join(map(words, effects(text, dialect))) or "-"


@pytest.mark.parametrize(
    ("dialect", "line"),
    [(dialect, line) for dialect, lines in CASES.items() for line in lines.strip().splitlines()],
)
def test_a_statement_is_read_right_or_is_not_understood(dialect, line):
    text, _, expected = line.rpartition(" => ")
    assert told(text, dialect) == expected


def test_a_script_as_an_editor_saves_it_reads_like_the_clean_one():
    script = "-- daily; load\ncreate table a as\nselect * from b;\n/* then; */\ndrop table b;\n"
    saved = "\ufeff" + script.replace("\n", "\r\n")
    assert told(saved, "postgres") == told(script, "postgres") == "read b, create a, drop b"


def test_text_that_cannot_be_parsed_is_not_logged(caplog):
    with caplog.at_level(logging.DEBUG):
        assert told("create server s options (password 'hunter2')", "postgres") == "?"
    assert "hunter2" not in caplog.text


def test_the_parser_is_loaded_only_for_a_statement_that_needs_it():
    source = """
import sys
from runfacts.observing.sql.statements import effects
effects("begin; pragma journal_mode = wal; commit", "sqlite")
print("sqlglot" in sys.modules, end=" ")
effects("select * from t", "sqlite")
print("sqlglot" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", source], text=True).split() == ["False", "True"]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"';\"-/*$\\%?()\n ", "from x", "--", "drop table y", "é"])).map("".join),
    st.sampled_from(["duckdb", "sqlite", "postgres"]),
)
def test_no_string_changes_what_a_statement_does(value, dialect):
    string = "'" + value.replace("'", "''") + "'"
    script = f"insert into a values ({string}); update b set c = {string}; select {string} from d"
    assert told(script, dialect) == "change a, change b, read d"
