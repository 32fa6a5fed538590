"""Random pipelines, as real projects on disk: their steps, their code, and running them for a day."""

import importlib
import os
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import write

DATABASE = "warehouse.db"
# How a step writes its result.
FORMS = ("file", "renamed", "moved", "appended", "folder", "dated", "lake", "table", "inserted", "command")
IN_PLACE = ("appended", "inserted")
TABLES = ("table", "inserted")
RATES = ("tax", "fee", "unused")
_MODULES = ("steps", "helpers")

_HELPERS = """\
import hashlib
import sqlite3
from contextlib import closing


def mix(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16] + "\\n"


def sql(statement, *values):
    with closing(sqlite3.connect("warehouse.db")) as database, database:
        return sorted(database.execute(statement, values))
"""


@dataclass
class Step:
    """A step's result depends on all that it reads, on its constant, its helper and its parameter."""

    name: str
    form: str
    parents: list["Step"]
    source_is_table: bool
    declares_inputs: bool
    declares_output: bool
    rate: str  # the function of helpers.py that it calls
    has_query: bool  # it reads a .sql file
    constant: int = 1
    size: int = 500
    suffix: str = ""  # of the name that it is recorded under
    remark: str = ""

    @property
    def source(self):
        return f"raw_{self.name}" if self.source_is_table else f"in/{self.name}.csv"

    @property
    def query(self):
        return f"queries/{self.name}.sql"

    def place(self, day="{day}"):
        """Where readers find its result: a file, or a table's name."""
        files = {"folder": "/part", "lake": f"/{day}.txt", "dated": f"-{day}.txt"}
        return self.name if self.form in TABLES else f"out/{self.name}{files.get(self.form, '.txt')}"

    def code(self):
        inputs = {} if self.source_is_table else {f"raw_{self.name}": self.source}
        reads = [_read(self.source, self.source_is_table), *([_read(self.query, False)] * self.has_query)]
        for parent in self.parents:
            if parent.form == "lake":
                inputs[parent.name] = f"out/{parent.name}"
                reads.append(f"[{_read(parent.place(), False)} for day in days]")
            else:
                inputs |= {} if parent.form in TABLES else {parent.name: parent.place()}
                reads.append(_read(parent.place(), parent.form in TABLES))
        declared = ", ".join(f'"{name}": f"{path}"' for name, path in inputs.items() if self.declares_inputs)
        is_daily = self.form in ("dated", "lake")
        lines = [
            f"def {self.name}(name, days, size):",
            f'    """The step {self.name}.{self.remark}"""',
            "    day = days[-1]",
            f"    inputs, outputs = {{{declared}}}, {self._outputs()}",
            f"    given = dict(size=size{', day=day' * is_daily})",
            "    with runfacts.record(name, inputs=inputs, outputs=outputs, parameters=given, run_id=day):",
            f"        read = {', '.join(reads)}  # all of it{self.remark}",
            f"        text = helpers.mix(read, {self.constant}, helpers.{self.rate}(), given)",
            *(f"        {line}" for line in self._writing()),
        ]
        return "\n".join(lines)

    def _outputs(self):
        if not self.declares_output or self.form in TABLES:
            return "{}"
        options = {
            "moved": f'"staging/{self.name}.txt"',
            "appended": f'dict(path="{self.place()}", incremental=True)',
            "folder": f'"out/{self.name}"',
            "lake": f'dict(path="out/{self.name}", partition=day)',
            "dated": f'dict(path=f"{self.place()}", partition=day)',
        }
        return f'{{"{self.name}": {options.get(self.form, repr(self.place()))}}}'

    def _writing(self):
        place, draft = self.place(), f"out/{self.name}.draft"
        plainly = f'Path(f"{place}").write_text(text)'
        insert = f'helpers.sql("insert into {place} values (?)", text)'
        return {
            "renamed": [f'Path("{draft}").write_text(text)', f'os.replace("{draft}", "{place}")'],
            "moved": [f'Path("staging/{self.name}.txt").write_text(text)'],
            "appended": [f'with open("{place}", "a") as log:', "    log.write(text)"],
            "folder": [plainly, f'Path("out/{self.name}/fixed").write_text("fixed")'],
            "table": [
                f'helpers.sql("drop table if exists {place}")',
                f'helpers.sql("create table {place} (x)")',
                insert,
            ],
            "inserted": [f'helpers.sql("create table if not exists {place} (x)")', insert],
            "command": [f'subprocess.run(["sort", "-o", "{place}"], input=text, text=True, check=True)'],
        }.get(self.form, [plainly])


def _read(place, is_table):
    return f'helpers.sql("select x from {place}")' if is_table else f'Path(f"{place}").read_text()'


@dataclass
class Pipeline:
    """It lives in the working directory."""

    steps: list[Step]
    rates: dict = field(default_factory=lambda: dict.fromkeys(RATES, 1))
    remark: str = ""
    days: list = field(default_factory=list)

    @classmethod
    def generate(cls, rng):
        steps = []
        for name in ("load", "clean", "join", "sum", "rank")[: rng.randint(3, 5)]:
            step = Step(
                name=f"{name}_step",
                form=rng.choice(FORMS),
                parents=rng.sample(steps, min(len(steps), rng.randint(1, 2))),
                source_is_table=rng.random() < 0.15,
                declares_inputs=rng.random() < 0.3,
                declares_output=rng.random() < 0.4,
                rate=rng.choice(RATES[:2]),
                has_query=rng.random() < 0.3,
            )
            steps.append(step)
            if step.source_is_table:
                execute(f"create table {step.source} (x)")
            add_line(step.source, step.source_is_table, step.name)
            write(step.query, f"select * from {step.name}\n")
            Path("out", step.name if step.form in ("folder", "lake") else "").mkdir(
                parents=True, exist_ok=True
            )
        Path("staging").mkdir()
        write("runfacts.toml", 'root = "."\n')
        return cls(steps)

    def save(self):
        """Write the code, as a deployment would."""
        rates = "".join(f"\n\ndef {name}():\n    return {value}\n" for name, value in self.rates.items())
        head = "import os\nimport subprocess\nfrom pathlib import Path\n\nimport helpers\nimport runfacts"
        texts = {
            "helpers.py": f"# Shared code.{self.remark}\n{_HELPERS}{rates}",
            "steps.py": "\n\n\n".join([head, *(step.code() for step in self.steps)]) + "\n",
        }
        for name, text in texts.items():
            if not os.path.exists(name) or Path(name).read_text() != text:
                write(name, text)

    def run_day(self, after_step=lambda step: None):
        self.days.append(f"2024-03-{len(self.days) + 1:02}")
        self.save()
        sys.path.insert(0, os.getcwd())
        wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            importlib.invalidate_caches()
            module = importlib.import_module("steps")
            for step in self.steps:
                getattr(module, step.name)(step.name + step.suffix, self.days, step.size)
                if step.form == "moved":
                    os.replace(f"staging/{step.name}.txt", step.place())
                after_step(step)
        finally:
            sys.dont_write_bytecode = wrote_bytecode
            sys.path.remove(os.getcwd())
            for name in _MODULES:
                sys.modules.pop(name, None)

    def below(self, starts):
        """Return these steps, and all that read from them at any distance."""
        reached = {step.name for step in starts}
        for step in self.steps:
            if any(parent.name in reached for parent in step.parents):
                reached.add(step.name)
        return reached


def execute(statement, *values):
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute(statement, values)


def add_line(place, is_table, text):
    """Change a file or a table from outside the pipeline."""
    if is_table:
        execute(f"insert into {place} values (?)", text)
    else:
        write(place, f"{Path(place).read_text() if os.path.exists(place) else ''}{text}\n")
