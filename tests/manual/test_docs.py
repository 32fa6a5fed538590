"""The manual's examples run, and its links and commands exist."""

import re
import shlex
from importlib import import_module

import msgspec
import pytest

from runfacts.cli.arguments import Parser
from runfacts.cli.main import COMMANDS
from runfacts.model.reasons import MEANINGS
from runfacts.settings import NAMES, load_settings
from tests.manual import DOCS, README, Command, blocks, commands, follow, type_in
from tests.support import REPOSITORY, cli, write

PAGES = [README, REPOSITORY / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def example(here):
    """The folder that the command line's page leaves, in which other pages go on."""
    write("run.json", blocks("format.md", "json")[0])
    follow("cli.md")


def test_the_format_pages_test_vector_verifies(here):
    write("out/hello.txt", "hello\n")
    assert cli("verify", write("m.json", blocks("format.md", "json")[1])).code == 0


def test_the_python_pages_examples_run(example, capsys):
    exec("\n".join(blocks("python.md", "python")), {})
    assert cli("verify", capsys.readouterr().out.strip()).code == 0


@pytest.mark.parametrize("page", ["verify.md", "compare.md", "tables.md"])
def test_a_page_that_goes_on_from_the_example_for_record(example, page):
    follow(page)


def test_the_meltano_pages_session_runs(here):
    follow("meltano.md")


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("echo PASS a", "PASS b"),
        ("echo FAIL a", "FAIL a"),  # the exit code is not the verdict's
        ("seq 3", "1\n3"),
        ("seq 3", "...\n2"),
        ("echo plan.a.json", "plan....json"),
        ("false", None),
    ],
)
def test_a_page_that_shows_something_else_is_caught(line, shown):
    with pytest.raises(AssertionError, match=line):
        type_in([Command(line, shown)])


@each_page
def test_every_command_shown_is_accepted(page):
    for line in (one.line for one in commands(page) if one.line.startswith("runfacts ")):
        _, name, *arguments = shlex.split(re.split(r" [|>&]|;| -- ", line)[0], comments=True)
        assert name in COMMANDS
        parser = Parser(name, "")
        import_module(f"runfacts.cli.{name}").configure(parser)
        parser.parse_intermixed_args(arguments)


@each_page
def test_every_make_target_and_extra_exists(page):
    text = page.read_text()
    targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.MULTILINE)) <= set(targets)
    extras = re.findall(r'extra `(\w+)`|(?:"\.|runfacts)\[(\w+)\]', text)
    project = msgspec.toml.decode((REPOSITORY / "pyproject.toml").read_bytes())["project"]
    assert {"".join(one) for one in extras} <= set(project["optional-dependencies"])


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
    for page, names in {"settings.md": NAMES, "cli.md": COMMANDS, "rules.md": MEANINGS}.items():
        text = (DOCS / page).read_text()
        assert [name for name in names if not re.search(f"`{name}[` ]", text)] == []


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\((docs/[^)#]*)", README.read_text()))
    assert {str(page.relative_to(REPOSITORY)) for page in DOCS.rglob("*.md")} - linked == set()


def test_the_architecture_pages_examples_are_those_that_are_tested():
    orchestrator, driver = blocks("architecture.md", "python")
    assert orchestrator in (REPOSITORY / "tests/recording/test_toy_orchestrator.py").read_text()
    assert driver in (REPOSITORY / "tests/evidence/test_toy_driver.py").read_text()
