"""The manual's examples run, and its links and commands exist."""

import re
import shlex
from importlib import import_module

import pytest

from runfacts.cli.arguments import Parser
from runfacts.cli.main import COMMANDS
from runfacts.model.reasons import MEANINGS
from runfacts.settings import NAMES, load_settings
from tests.support import REPOSITORY, cli, write

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "\n".join(blocks(page, "(?:sh|console)")).replace("\\\n", " ").splitlines()
    typed = (line.removeprefix("$ ") for line in lines if re.match(r"(\$ )?runfacts [a-z]+ ", line + " "))
    return [shlex.split(re.split(r" [|>&]", line)[0], comments=True)[1:] for line in typed]


@pytest.fixture
def project(here):
    for path in ("data/orders.csv", "sql/normalise.sql", "out/orders.txt"):
        write(path, "id\n1\n")


def test_the_format_pages_test_vector_verifies(here):
    write("out/hello.txt", "hello\n")
    assert cli("verify", write("m.json", blocks(DOCS / "format.md", "json")[1])).code == 0


def test_the_command_line_pages_session_runs(project):
    write("run.json", blocks(DOCS / "format.md", "json")[0])
    results = [cli(*command) for command in commands(DOCS / "cli.md")]
    assert [result.code for result in results] == [0] * 5
    assert results[-1].rules == ["runs-reproduced"]


def test_the_python_pages_examples_run(project, capsys):
    exec("\n".join(blocks(DOCS / "python.md", "python")), {})
    assert cli("verify", capsys.readouterr().out.strip()).code == 0


@each_page
def test_every_command_shown_is_accepted(page):
    for name, *arguments in commands(page):
        assert name in COMMANDS
        parser = Parser(name, "")
        import_module(f"runfacts.cli.{name}").configure(parser)
        parser.parse_intermixed_args(arguments)


@each_page
def test_every_settings_file_shown_loads(page, here):
    for block in blocks(page, "toml"):
        write("runfacts.toml", block)
        assert load_settings().file


@each_page
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], (
                anchor
            )


def test_every_setting_command_and_reason_is_documented():
    manual = (DOCS / "cli.md").read_text()
    assert [name for name in [*NAMES, *COMMANDS] if not re.search(f"`{name}[` ]", manual)] == []
    reasons = (DOCS / "rules.md").read_text() + (DOCS / "tables.md").read_text()
    assert [word for word in MEANINGS if f"`{word}`" not in reasons] == []
