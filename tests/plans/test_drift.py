"""The rules of `verify --plan`, on manifests and plans made by hand."""

import pytest
from msgspec.structs import replace

from runfacts.audit.drift import judge_drift
from runfacts.model.manifest import Entry, Parameter, Run, SecretRef, Transformation
from runfacts.model.plan import DECLARED_AT_RUN_TIME, Draft, PlanContext, Sources, Step, seal_plan
from runfacts.model.report import Findings, Subject

CODE = Entry(root="code", path="dag.py", kind="file", digests={"blake3": "a" * 64})
LIMIT, FOLDER = Parameter("limit", 1), Parameter("folder", "/srv/checkout/sql")
RAW, OUT = Entry(id="raw", path="raw/2024-01-01.csv"), Entry(id="out", root="fs", path="srv/checkout/out.csv")
RUN = Run(
    run_id="1",
    transformation=Transformation(id="step", code=(CODE,)),
    parameters=(LIMIT, FOLDER, Parameter("runfacts.partition", "2024-01-01")),
    secret_refs=(SecretRef("TOKEN", "env"),),
    inputs=(RAW,),
    outputs=(OUT,),
)
STEP = Step(
    id="step",
    transformation=RUN.transformation,
    parameters=(LIMIT, Parameter("folder", "${PROJECT_ROOT}/sql")),
    secret_refs=RUN.secret_refs,
    inputs=(
        Entry(id="raw", path="raw/{{ ds }}.csv"),
        Entry(id="rates_${RUN_TIME}", unresolved=DECLARED_AT_RUN_TIME),
    ),
    outputs=(Entry(id="out", root="fs", path="${PROJECT_ROOT}/out.csv"),),
)


def judged(**changes):
    sources = Sources(target=".", versions={}, files={})
    plan = seal_plan(Draft(steps=(STEP,)), PlanContext("airflow", None, None, None), sources)
    findings = Findings(100)
    judge_drift(findings, plan, replace(RUN, **changes), lambda digest: None, Subject())
    report = findings.report()
    return report.status, " ".join(finding.message for finding in report.findings)


def code(*entries, **keys):
    return {"transformation": Transformation(**{"id": "step", "code": entries, **keys})}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"parameters": (Parameter("limit", 1.0), FOLDER)},
        {"inputs": (replace(RAW, partition="a"), replace(RAW, partition="b"))},
        {"inputs": (RAW, Entry(id="rates_eur", path="anywhere.csv"))},
        {"inputs": (RAW, OUT)},
        {"outputs": (Entry(id="out", path="out.csv"),)},
        code(replace(CODE, root=None, path="dags/dag.py")),
        code(CODE, replace(CODE, path="more.sql", observed=True)),
        {"inputs": (RAW, Entry(id="rates.csv", path="rates.csv", observed=True))},
        {"observed": True, "secret_refs": (*RUN.secret_refs, SecretRef(".env", "file"))},
        {"parameters": (LIMIT, FOLDER, Parameter("vars.floor", 1))},
        # The plan is an earlier release's, which did not take this for a parameter.
        code(CODE, reached={"dag.py:step": "a" * 64})
        | {"parameters": (LIMIT, FOLDER, Parameter("api.timeout", 5))},
    ],
)
def test_what_only_a_run_knows_is_no_drift(changes):
    assert judged(**changes)[0] == "pass"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (code(CODE, id="other"), "The plan has no step other"),
        (code(CODE, version="2"), 'its version changed from null to "2"'),
        (code(replace(CODE, digests={"blake3": "b" * 64})), "the code dag.py differs"),
        (code(), "the code dag.py is only in the plan"),
        (code(CODE, replace(CODE, path="more.sql")), "the code more.sql is only in the run"),
        ({"parameters": (Parameter("limit", "1"), FOLDER)}, 'limit is 1 in the plan, but "1" in the run'),
        ({"parameters": (Parameter("limit", True), FOLDER)}, "limit is 1 in the plan, but true in the run"),
        ({"parameters": (FOLDER,)}, "limit is 1 in the plan, but absent in the run"),
        ({"parameters": (LIMIT, Parameter("folder", "/srv/other"))}, "the parameter folder is"),
        ({"parameters": (LIMIT, FOLDER, Parameter("x", withheld="undeclared"))}, "x is only in the run"),
        ({"secret_refs": (SecretRef("OTHER", "env"),)}, "the secret OTHER is only in the run"),
        ({"inputs": ()}, "the input raw is only in the plan"),
        ({"inputs": (RAW, Entry(id="prices"))}, "the input prices is only in the run"),
        ({"inputs": (replace(RAW, path="test/a.csv"),)}, "raw lies at raw/{{ ds }}.csv in the plan"),
        ({"outputs": (Entry(id="out", path="without.csv"),)}, "but at without.csv in the run"),
    ],
)
def test_each_departure_is_drift(changes, message):
    status, messages = judged(**changes)
    assert status == "fail"
    assert message in messages


@pytest.mark.parametrize(
    "changes",
    [
        code(replace(CODE, digests={}, unresolved="not-found")),
        code(replace(CODE, digests={"sha256": "a" * 64})),
        {"parameters": (Parameter("limit", withheld="not-a-scalar"), FOLDER)},
    ],
)
def test_what_cannot_be_compared_is_never_a_pass(changes):
    assert judged(**changes)[0] == "incomplete"
