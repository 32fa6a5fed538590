"""What needs no run: the policy at import, the description of a task, options, and `doctor`."""

import json
import shutil

import pytest

from tests.airflow.world import HERE, World, digest, names
from tests.services.airflow_stack import AIRFLOW_2, CURRENT, create_database
from tests.support import write

CONFIGURATION = (
    "[runfacts]\r\nGate = True\r\nskip = a.*,\r\n  b.*\r\nspool =\r\nroots = lake=s3://b/p, near = data\r\n"
)
OPTIONS = [
    {},
    {"GATE": "false", "MAX_HASH_SECONDS": "1.5", "TABLES": '{"columnHints": true}', "ENVIRONMENT": "1"},
    {"ALLOW": '["a,b"]', "ROOTS": '{"lake": "s3://c"}', "TABLES": "True"},
    {"ROOTS": "duck=duckdb:///wh.duckdb, lite=sqlite+pysqlite:///app.db"},
    {"STRICT": "perhaps"},
    {"ROOTS": "s3://no-name"},
    {"STOR": "x"},
]


@pytest.fixture(
    scope="module", params=[CURRENT, pytest.param(AIRFLOW_2, marks=pytest.mark.services)], ids=["3", "2"]
)
def seen(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loading")
    world = World(folder, bin_folder=request.param, files=["kinds"])
    shutil.copytree(HERE / "unrun_dags", world.dags, dirs_exist_ok=True)
    write(world.dags / "broken.py", '"""An airflow DAG."""\nimport os\nint(os.environ["PLANTED"])\n')
    write(world.dags / "sql/orders.sql", "select *\r\nfrom orders -- {{ conn.from_file.host }}\r\n")
    write(world.stack.home / "airflow.cfg", CONFIGURATION)
    create_database(world.stack.home, request.param)
    world.stack.env.pop("AIRFLOW__RUNFACTS__STORE")
    env = {"AIRFLOW__RUNFACTS__ENABLED": "False"}
    done = world.python(HERE / "inspect_dags.py", folder / "seen.json", json.dumps(OPTIONS), env=env)
    assert not (world.stack.home / ".runfacts").exists()
    own = {"home": str(world.stack.home), "output": done.stdout + done.stderr}
    return json.loads((folder / "seen.json").read_text()) | own


def code_of(step):
    return {entry["path"]: entry["digests"] for entry in step["code"]}


def unseen(step):
    return {*step["unseen"], *step["arguments"]["unseen"]}


def test_installed_but_not_enabled_it_changes_nothing(seen):
    modules = [f"runfacts_airflow.{name}" for name in ("options", "plugin", "policy", "provider")]
    found = seen["switched_off"]
    assert set(found.pop("modules")) <= set(modules)
    assert found == {"dags": 1, "marked": 0, "links": 0, "provider": True}


def test_the_policy_leaves_the_serialized_dag_as_it_was(seen):
    assert seen["switched_on"] == dict.fromkeys(
        ("marked", "serialized alike", "traces nothing", "copied", "pickled"), True
    )


def test_every_example_dag_still_imports_and_can_be_described(seen):
    examples = seen["examples"]
    assert examples["lost"] == [] and examples["dags"] > 60 and examples["tasks"] > 200


def test_lineage_given_to_partial_is_described(seen):
    """open-metadata/OpenMetadata#32577: mapped tasks lose their lineage."""
    step = seen["steps"]["complete.mapped"]
    assert [dataset["place"]["path"] for dataset in (*step["inputs"], *step["outputs"])] == [
        "in/raw.csv",
        "out/{{ ti.map_index }}.csv",
    ]
    assert unseen(step) == {"first", "second"}


def test_every_way_to_name_a_connection_or_variable_is_read(seen):
    step = seen["steps"]["complete.references"]
    assert names(step["arguments"]["secret_refs"]) == {"a", "b", "c", "d", "(dynamic)"}
    assert unseen(step) == {*"abcdefg", "(dynamic)", "my"}
    assert unseen(seen["steps"]["incomplete.pulls"]) == {"threshold"}
    assert unseen(seen["steps"]["complete.returns_template"]) == {"late"}


@pytest.mark.parametrize("name", ["computed_name", "mapped_query"])
def test_a_template_file_is_code_even_if_its_name_is_computed(seen, name):
    step = seen["steps"][f"complete.{name}"]
    assert code_of(step)["sql/orders.sql"] == digest(
        "select *\r\nfrom orders -- {{ conn.from_file.host }}\r\n"
    )
    assert names(step["arguments"]["secret_refs"]) == {"default_warehouse", "from_file"}


def test_code_is_hashed_as_it_was_loaded(seen):
    imported, query = seen["redeployed"]
    assert code_of(imported)["helpers.py"] == digest((HERE / "unrun_dags/helpers.py").read_text())
    assert "sql/orders.sql" not in code_of(query) and "sql" in unseen(query)


def test_arguments_are_named_apart_from_params(seen):
    step = seen["steps"]["complete.arguments"]
    values = {one["name"]: one["value"] for one in step["arguments"]["parameters"]}
    assert values == {"limit": 5, "op_kwargs.limit": 1, "where": "in/raw.csv"}
    assert unseen(step) == {"home", "pg"}
    assert step["outputs"][0]["incremental"] and step["code_paths"][0].endswith("/dags/sql/")


def test_every_setting_is_an_option_of_the_section(seen):
    plain, beaten, as_json, _, *refused = seen["options"]
    assert (plain["gate"], plain["skip"], plain["spool"]) == (True, ["a.*", "b.*"], None)
    assert plain["roots"] == {"lake": "s3://b/p", "near": f"{seen['home']}/data"}
    assert plain["store"] == f"{seen['home']}/.runfacts"
    assert [beaten[name] for name in ("gate", "max_hash_seconds", "tables", "environment")] == [
        False,
        1.5,
        {"columnHints": True},
        "1",
    ]
    assert (as_json["allow"], as_json["roots"], as_json["tables"]) == (["a,b"], {"lake": "s3://c"}, True)
    assert refused == [
        "[runfacts] strict must be True or False",
        "[runfacts] roots must be NAME=VALUE pairs separated by commas, or a JSON object",
        "there is no setting 'stor'; did you mean 'store'?",
    ]


def test_a_relative_database_file_starts_at_airflow_home(seen):
    assert seen["options"][3]["roots"] == {
        "duck": f"duckdb:///{seen['home']}/wh.duckdb",
        "lite": f"sqlite+pysqlite:///{seen['home']}/app.db",
    }


def test_instrument_refuses_what_it_cannot_take(seen):
    assert seen["misuse"] == [
        "instrument() takes a DAG or a task, not builtin_function_or_method; call the @dag function first",
        "there is no setting 'stor'; did you mean 'store'?",
    ]


def test_doctor_lists_each_incomplete_task_with_its_fix(seen):
    result = seen["doctor"]["shapes.py"]
    checkup = json.loads(result["out"])
    assert (result["code"], checkup["steps"], checkup["errors"]) == (1, 19, [])
    fixes = {(one["step"], one["subject"], one["reason"]): one["fix"] for one in checkup["advice"]}
    expected = {
        ("incomplete.named", "orders", "no-location"): "runfacts/path",
        ("incomplete.named", "x-lake://b/k", "no-root"): "[runfacts] roots",
        ("incomplete.secret_path", "s", "template-unresolved"): "runfacts.current()",
        ("incomplete.shared", "out/a.csv", "shared-by-map-indices"): "{{ ti.map_index }}",
        ("incomplete.pulls", "python_callable", "value-not-digested"): "xcom = True",
        ("incomplete.pulls_in_template", "bash_command", "value-not-digested"): "xcom = True",
        ("incomplete.object", "client", "not-a-scalar"): "pass client as",
    }
    assert fixes.keys() == expected.keys()
    assert all(expected[key] in fixes[key] for key in expected)


def test_doctor_names_what_it_cannot_load_without_quoting_it(seen):
    broken, empty, absent = (seen["doctor"][name] for name in ("broken.py", "helpers.py", "absent"))
    assert broken["code"] == 2 and "broken.py, line 3: ValueError while loading" in broken["out"]
    assert "MARKER" not in broken["out"] + broken["err"] + seen["output"]
    assert (empty["code"], absent["code"]) == (2, 2)
    assert "holds no DAG" in empty["err"] and "no such file or folder" in absent["err"]


STARTING = """
import json, sys, threading
sys.argv[1:] = sys.argv[1].split()
import airflow, runfacts_airflow.plugin
watchers = sys.modules.get("runfacts.observing.install")
installed = watchers and watchers.install.cache_info().currsize
print(json.dumps([bool(watchers), installed, threading.active_count()]))
"""


@pytest.mark.parametrize(
    ("command", "expected"), [("scheduler", [True, 0, 1]), ("dags list", [False, None, 1])], ids=str
)
def test_only_a_process_that_forks_tasks_loads_the_recorder_unasked(tmp_path, command, expected):
    world, temporary = World(tmp_path, files=[]), tmp_path / "temporary"
    temporary.mkdir()
    for name in [name for name in world.stack.env if name.startswith("AIRFLOW__RUNFACTS__")]:
        del world.stack.env[name]
    done = world.python("-c", STARTING, command, env={"TMPDIR": str(temporary)})
    assert json.loads(done.stdout.splitlines()[-1]) == expected
    assert not list(temporary.glob("runfacts*")) and not (world.stack.home / ".runfacts").exists()
