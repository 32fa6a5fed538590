"""What counts as a difference between two observed runs, and across an upgrade."""

import pytest
from msgspec.structs import replace

from runfacts.model.manifest import Context, Entry, Parameter, Transformation
from tests.audit.test_verdicts import OTHER_OUTPUT, RUNTIME, compare, entry

pytestmark = pytest.mark.usefixtures("here")

PARTS = {"shop.py:total": "1", "money.py:gross": "1", "knobs.py:(module)": "0", "argument sql": "1"}


def code(edited=(), parts=None):
    """The code of a task in dags/, with the files that were edited and the parts that this changed."""
    names = ("shop.py", "money.py", "knobs.py", "job.py")
    files = [entry(None, "2" if name in edited else "1", path=f"dags/{name}") for name in names]
    reached = {key: digit * 64 for key, digit in (PARTS | (parts or {})).items() if digit}
    return {"transformation": Transformation(id="t", code=tuple(files), reached=reached)}


def test_an_edit_that_the_step_does_not_reach_is_information():
    result = compare(code(["shop.py", "knobs.py"]), code())
    assert result.said == (0, "runs-reproduced", "unreached-code-differs")


@pytest.mark.parametrize(
    ("edited", "parts", "message"),
    [
        (["money.py"], {"money.py:gross": "2"}, "The code in dags/money.py changed in gross."),
        (["shop.py"], {"argument sql": "2"}, "The argument sql changed in dags/shop.py."),
        (
            ["knobs.py"],
            {"shop.py:total": "2"},
            "The code in dags/shop.py changed in total, through a value from dags/knobs.py.",
        ),
        (
            ["shop.py"],
            {"shop.py:total": "2", "shop.py:net": "1", "money.py:gross": None, "money.py:other": "1"},
            "The code in dags/shop.py changed in total; it now reaches net.",
        ),
        (
            ["shop.py"],
            {"shop.py:main.(block)": "1"},
            "The code in dags/shop.py changed: it now reaches the recorded block of main.",
        ),
        (["job.py"], {}, "The code dags/job.py differs (blake3 111111111111 to 222222222222)."),
    ],
)
def test_a_change_in_reached_code_is_named(edited, parts, message):
    result = compare(code(edited, parts) | {"runtime": replace(RUNTIME, revision="b" * 40)}, code())
    assert (result.code, result.messages("transformation-differs")) == (1, [message])
    assert f"git diff {'a' * 12} {'b' * 12} -- ':/*dags/{edited[0]}'" in result.err


def test_code_that_is_no_longer_reached_is_not_said_to_be_edited():
    result = compare(code(), code(parts={"shop.py:net": "1", "config of net": "1"}))
    assert sorted(result.messages("transformation-differs")) == [
        "The code in dags/shop.py is no longer used: net.",
        "The config of net is no longer used.",
    ]


def test_an_argument_that_one_run_could_not_read_is_not_said_to_be_removed():
    without = code(parts={"argument sql": None})
    assert compare(without, code()).messages("transformation-differs") == ["The argument sql was removed."]
    lost = without | {"runtime": replace(RUNTIME, unseen=("sql",))}
    assert compare(lost, code()).messages("transformation-differs") == []


def test_bytes_decide_where_one_run_does_not_say_what_it_reaches():
    old = {"transformation": replace(code()["transformation"], reached={})}
    assert compare(code(["shop.py"]), old).said == (1, "transformation-differs")


@pytest.mark.parametrize(
    "new",
    [
        {"inputs": (entry("in"), entry("rates", observed=True))},
        {"inputs": (entry("in"), entry("out", subset=True))},
        {"outputs": (entry("out"), entry("scratch", observed=True))},
        {"transformation": Transformation(id="t", code=(entry(None, path="main.py", observed=True),))},
        {"parameters": (Parameter("resource.timeout", 5),)},
    ],
)
def test_a_fact_that_one_run_could_not_record_is_no_difference(new):
    assert compare(new | {"observed": True}, {"observed": None}).said == (
        0,
        "recorded-on-one-side",
        "runs-reproduced",
    )
    assert compare(new).code == 1


def test_what_one_run_saw_of_a_command_that_the_other_did_not_follow_is_a_suspect():
    blind = {"runtime": replace(RUNTIME, unseen=("command sh",))}
    followed = {"inputs": (entry("in"), entry("rates", observed=True)), "runtime": RUNTIME}
    result = compare(followed | OTHER_OUTPUT, blind)
    assert result.said == (1, "outputs-differ", "recorded-on-one-side")
    assert "only one of the runs could record the input rates" in result.err


def test_observed_entries_pair_by_place_or_if_alone():
    both = {"inputs": (entry("in"), entry("a.csv", observed=True))}
    assert compare({"inputs": (entry("in"), entry("named", path="a.csv"))}, both).code == 0
    assert compare({"inputs": (entry("in"), entry("b.csv", observed=True))}, both).code == 0
    [message] = compare({"inputs": (entry("in"), entry("b.csv", "2", observed=True))}, both).messages(
        "inputs-differ"
    )
    assert message.startswith("The input b.csv (formerly a.csv) differs")
    several = (entry("in"), entry("b.csv", observed=True), entry("c.csv", observed=True))
    assert len(compare({"inputs": several}, both).messages("inputs-differ")) == 3


@pytest.mark.parametrize(("declares", "code"), [(True, 0), (False, 2)])
def test_an_observed_entry_with_no_digest_is_only_unseen_where_outputs_are_declared(declares, code):
    inputs = (entry("in"), Entry(id="s3://lake/rates", unresolved="no-root", observed=True))
    both = {"inputs": inputs, "outputs": (entry("out", observed=not declares),)}
    assert compare({}, both).code == code
    assert "output-nondeterministic" not in compare(OTHER_OUTPUT, both).rules


@pytest.mark.parametrize(("uses", "code"), [(False, 0), (True, 1), (None, 1)])
def test_a_date_that_the_step_does_not_use_is_no_difference(uses, code):
    monday, tuesday = ({"parameters": (Parameter("runfacts.logical_date", day),)} for day in ("mon", "tue"))
    assert compare(tuesday, monday | {"runtime": replace(RUNTIME, uses_schedule=uses)}).code == code


def test_a_file_that_both_runs_read_pairs_with_itself_whatever_its_date_made_of_its_id():
    def read(name, day, **keys):
        return entry(name, day, path=f"lake/{day}", observed=True, **keys)

    first = {"inputs": (read("lake/{partition}", "1", partition="1"),)}
    result = compare({"inputs": (read("lake/1", "1"), read("lake/{partition}", "2", partition="2"))}, first)
    assert result.messages("inputs-differ") == ["The input lake/{partition}@2 is only in the candidate."]


def test_partitions_that_never_ran_are_no_difference():
    ran, never = (
        entry("in", partition="mon"),
        Entry(id="in", partition="tue", path="tue", unresolved="not-found"),
    )
    assert compare({"inputs": (ran,)}, {"inputs": (ran, never)}).said == (0, "runs-reproduced")


def test_an_observed_step_with_no_input_can_be_nondeterministic():
    assert "output-nondeterministic" in compare(OTHER_OUTPUT, {"inputs": ()}).rules


@pytest.mark.parametrize(
    ("candidate", "suspect"),
    [
        ({"observed": False}, "the candidate was not observed"),
        (
            {"context": Context(orchestrator="test", environment="prod")},
            "the environment was none, and is prod",
        ),
        ({"inputs": (entry("in", path="south.csv"),)}, "read south.csv in place of in"),
        ({"inputs": (entry("in", reused=True),)}, "reuse_digests"),
        ({"outputs": (entry("out", "2", format="pickle"),)}, "out is a pickle"),
        ({"outputs": (entry("out", "2", path="out.csv.gz"),)}, "an archive with a time in it"),
    ],
)
def test_the_code_is_not_accused_beside_another_suspect(candidate, suspect):
    result = compare(OTHER_OUTPUT | candidate)
    assert (result.code, "output-nondeterministic" in result.rules) == (1, False)
    assert suspect in result.messages("outputs-differ")[0]


def test_a_package_that_the_step_does_not_import_is_a_suspect_only_as_a_last_resort():
    both = code() | {"runtime": replace(RUNTIME, packages={"pandas": "2", "rich": "1"}, imports=("pandas",))}

    def suspects(**packages):
        moved = {"runtime": replace(both["runtime"], packages=packages, project="b" * 64)}
        return compare(OTHER_OUTPUT | moved, both).messages("outputs-differ")[0].partition("Suspects: ")[2]

    assert suspects(pandas="3", rich="2") == "packages changed (pandas 2 to 3)."
    assert suspects(pandas="2", rich="2") == "packages that the step does not import itself (rich 1 to 2)."
    assert suspects(pandas="2", rich="1") == ""


def test_a_pickle_is_compared_by_its_value():
    def pickled(digit, value):
        return {"outputs": (entry("out", digit, format="pickle", value=value * 64),)}

    both = pickled("1", "a")
    assert compare(pickled("2", "a"), both).said == (0, "runs-equivalent")
    assert compare(pickled("2", "b"), both).said == (1, "output-nondeterministic", "outputs-differ")


def test_the_same_xcom_value_does_not_vouch_for_a_task_that_was_not_fully_seen():
    both = {"outputs": (entry("xcom:shop.load", kind="value", path=None),)}
    assert compare({}, both).code == 0
    assert compare({}, both | {"runtime": replace(RUNTIME, unseen=("command sh",))}).code == 2
