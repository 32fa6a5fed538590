import json
import shutil

import pytest
import yaml

from tests.meltano.support import parameters_of, plan_of, plugins_of, secrets_of, step_of
from tests.support import cli, everything_in, write


def compile_without_leak(project, marker):
    result = cli("compile", "meltano", project)
    assert result.code == 0, result.err
    assert marker not in result.out + result.err + everything_in("plans").decode()
    return result


def test_nothing_from_the_shell_dotenv_or_a_sensitive_setting_gets_out(shop, monkeypatch):
    for name in ("DB_PASSWORD", "MIRROR_HOST", "TAP_SHOP_SHOP_URL", "TAP_SHOP_API_TOKEN", "STAGE"):
        monkeypatch.setenv(name, "PLANTED-shell")
    write(shop / ".env", "DB_PASSWORD=PLANTED-dotenv\nTAP_RATES_BASE=PLANTED-dotenv\n")
    result = compile_without_leak(shop, "PLANTED")
    assert "warning: tap-shop: signature is a secret written in the project, and is left out" in result.err
    assert ".env" not in everything_in("plans").decode().replace(".environment", "")

    plan = plan_of(shop, "prod", "nightly")
    assert secrets_of(plan, "tap-shop") == [
        "TAP_SHOP_API_TOKEN",
        "TAP_SHOP_OAUTH_REFRESH",
        "TAP_SHOP_SIGNATURE",
    ]
    assert secrets_of(plan, "target-warehouse") == ["DB_PASSWORD", "WAREHOUSE_LOGIN"]
    config = plugins_of(plan)["target-warehouse"]["config"]
    assert config["url"] == "postgresql://etl:${DB_PASSWORD}@db.invalid/prod"
    assert config["login"] == "${WAREHOUSE_LOGIN}"


def test_the_shared_sample(shared, here, monkeypatch):
    project = shutil.copytree(shared / "data/meltano-sample", here / "sample")
    shutil.copy(project / "dotenv.sample", project / ".env")
    monkeypatch.setenv("TAP_ORDERS_SHELL_SETTING", "FAKE-shell")
    compile_without_leak(project, "FAKE-")
    assert len(list((here / "plans").iterdir())) == 9
    plan = json.loads((here / "plans/runfacts-plan.prod.nightly.orders-to-files.json").read_text())
    assert parameters_of(plan, "tap-orders")["batch_size"] == 42
    assert {"DB_PASSWORD", "ORDERS_REF_SECRET", "TAP_ORDERS_API_TOKEN"} <= set(secrets_of(plan, "tap-orders"))


def tap(**keys):
    settings = [{"name": "pin", "sensitive": True, "aliases": ["code"]}, {"name": "login", "kind": "object"}]
    settings.append({"name": "login.phrase", "kind": "password"})
    return {"name": "tap", "namespace": "tap", "settings": settings, **keys}


def project(*extractors, loader=None, **keys):
    loaders = [{"name": "target", "namespace": "target", **(loader or {})}]
    jobs = [{"name": "job", "tasks": ["tap target"]}]
    return {"plugins": {"extractors": list(extractors), "loaders": loaders}, "jobs": jobs, **keys}


HEIR = {"name": "heir", "inherit_from": "tap"}
MAPPER = {"name": "map", "namespace": "map", "settings": [{"name": "salt", "sensitive": True}]}
ROUTES = {
    "a job's variable": project(
        tap(), env={"PART": "PLANTED"}, jobs=[{"name": "job", "tasks": "tap", "env": {"PASSWORD": "$PART"}}]
    ),
    "a named header": project(tap(config={"headers": [{"name": "X-Api-Key", "value": "PLANTED"}]})),
    "a named header's variable": project(
        tap(config={"headers": [{"key": "Authorization", "value": "$A"}]}), env={"A": "PLANTED"}
    ),
    "a URL as a key": project(tap(config={"shards": [{"x://me:PLANTED@host.invalid/db": 1}]})),
    "a URL as a setting's name": project(tap(config={"shards": {"x://me:PLANTED@host.invalid/db": 1}})),
    "an alias": project(tap(config={"code": "PLANTED"})),
    "a default": project(tap(settings=[{"name": "pin", "sensitive": True, "value": "PLANTED"}])),
    "a member of a sensitive object": project(tap(config={"pin": {"digits": ["PLANTED"]}})),
    "a sensitive member of an object": project(tap(config={"login": {"phrase": "PLANTED", "user": "me"}})),
    "an object as text": project(tap(config={"login": '{"phrase": "PLANTED"}'})),
    "an object as a variable": project(tap(env={"TAP_LOGIN": '{"phrase": "PLANTED"}'})),
    "an undeclared name": project(tap(config={"clientSecret": "PLANTED"})),
    "JSON in a string": project(tap(config={"account": '{"private_key": "PLANTED"}'})),
    "text beside a reference": project(tap(config={"pin": "PLANTED-${SUFFIX}"})),
    "an escaped dollar": project(tap(config={"pin": r"\$PLANTED"})),
    "the setting's variable": project(tap(), env={"TAP_PIN": "PLANTED"}),
    "an alias's variable": project(tap(), env={"TAP_CODE": "PLANTED"}),
    "an heir's variable": project(tap(), HEIR, env={"HEIR_PIN": "PLANTED"}),
    "a variable that a secret uses": project(tap(config={"pin": "$A", "copy": "x/$A"}), env={"A": "PLANTED"}),
    "two variables away": project(
        tap(config={"pin": "$A"}), env={"B": "PLANTED"}, environments=[{"name": "e", "env": {"A": "$B"}}]
    ),
    "a variable in a URL": project(tap(config={"url": "x://me:${A}@host/db"}), env={"A": "PLANTED"}),
    "a variable in a query": project(tap(config={"url": "x://host/?k=${A}"}), env={"A": "PLANTED"}),
    "a schedule's variable": project(
        tap(), schedules=[{"name": "s", "job": "job", "env": {"TAP_PIN": "PLANTED"}}]
    ),
    "another environment's config": project(
        tap(),
        env={"A": "PLANTED"},
        environments=[
            {"name": "e", "config": {"plugins": {"extractors": [{"name": "tap", "config": {"pin": "$A"}}]}}}
        ],
    ),
    "an heir that is not sensitive": project(
        tap(config={"pin": "PLANTED"}), HEIR | {"settings": [{"name": "pin"}]}
    ),
    "a parent that is not sensitive": project(
        tap(config={"seed": "PLANTED"}), HEIR | {"settings": [{"name": "seed", "sensitive": True}]}
    ),
    "the next plugin": project(
        tap(config={"pin": "PLANTED"}), loader={"config": {"copy": "$MELTANO_EXTRACT_PIN"}}
    ),
    "an extra": project(tap(config={"pin": "PLANTED"}, load_schema="$TAP_PIN")),
    "a package's URL": project(tap(pip_url="git+https://PLANTED@git.invalid/tap.git")),
    "a command": project(tap(commands={"test": "--check --password PLANTED"})),
    "a command's variable": project(tap(commands={"test": "--api-key $A"}), env={"A": "PLANTED"}),
    "an annotation": project(tap(annotations={"tool": {"token": "PLANTED"}})),
    "a mapping": {
        "plugins": {"mappers": [MAPPER | {"mappings": [{"name": "m", "config": {"salt": "PLANTED"}}]}]}
    },
    "the system database": {"database_uri": "postgresql://me:PLANTED@db.invalid/meltano"},
    "a state backend": {"state_backend": {"azure": {"connection_string": "Endpoint=x;Shared=PLANTED"}}},
}


@pytest.mark.parametrize("route", ROUTES)
def test_no_secret_gets_out_through(here, route):
    write("project/meltano.yml", yaml.safe_dump(ROUTES[route]))
    assert "is left out" in compile_without_leak("project", "PLANTED").err


def test_names_that_only_look_secret_are_kept(here):
    hook = {"name": "tap-webhook", "namespace": "tap_webhook", "settings": [{"name": "batch"}]}
    hook |= {"config": {"token_ttl": 60}, "schema": {"users": {"password": {"type": "string"}}}}
    write(
        "meltano.yml", yaml.safe_dump({"plugins": {"extractors": [hook]}, "env": {"TAP_WEBHOOK_BATCH": "b"}})
    )
    entry = plugins_of(plan_of(here))["tap-webhook"]
    assert (entry["config"], entry["schema"]) == ({"batch": "b", "token_ttl": 60}, hook["schema"])


def test_the_parameter_settings_apply(here):
    config = {
        "auth_method": "oauth",
        "url": "https://host/?format=csv",
        "tenant": "PLANTED",
        "pin": "PLANTED",
    }
    write("meltano.yml", yaml.safe_dump(project(tap(config=config, settings=tap()["settings"][:1]))))
    assert {"name": "url", "withheld": "may-hold-credential"} in step_of(plan_of(here), "tap")["parameters"]
    write("runfacts.toml", '[parameters]\nallow = ["auth_method", "url", "pin"]\nsecret = ["tenant"]')
    compile_without_leak(".", "PLANTED")
    assert plugins_of(plan_of(here))["tap"]["config"] == {"auth_method": "oauth", "url": config["url"]}


@pytest.mark.parametrize("word", ["--password=PLANTED", "PASSWORD=PLANTED", "x://me:PLANTED@host/db"])
def test_a_stray_word_of_a_job_is_named_by_its_position(here, word):
    write("meltano.yml", yaml.safe_dump(project(tap(), jobs=[{"name": "job", "tasks": f"tap {word}"}])))
    result = cli("compile", "meltano", ".")
    assert result.code == 2
    assert result.err.endswith("runs no known plugin or command: word 2\n")
