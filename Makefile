# Each target builds the environment that it needs, from Python 3.10 or later and constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
ALL_EXTRAS := dagster,airflow,meltano,tables,duckdb,postgresql,delta,iceberg,s3,sign
CORE_TESTS := $(addprefix tests/,model evidence store recording audit history render cli golden)
BENCHMARKS ?= reach files peers tables sql history status upkeep dagster_steps airflow_tasks plans objects run observing

# The orchestrators take several times as long to start without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

# $(call environment,FOLDER,what to install)
define environment
	$(PYTHON) -m venv --clear $(1)
	$(1)/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(1)/bin/uv pip install --quiet --compile-bytecode --python $(1)/bin/python $(2)
	touch $(1)/ready
endef

.PHONY: demo test test-core test-services test-versions simulate lint bench constraints clean

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py build/demo

test: .venv/ready
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

test-core: .venv/ready
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile $(CORE_TESTS)

test-services: .venv/ready .venv-airflow2/ready .venv-dbt/ready .venv-meltano/ready
	$(BIN)/pytest --quiet --numprocesses 2 --dist loadfile -m services

test-versions: .venv/ready
	$(BIN)/python tests/versions/run.py

simulate: .venv/ready
	$(BIN)/python -m tests.history.simulator 1000

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: .venv/ready .venv-meltano/ready
	@set -e; for name in $(BENCHMARKS); do $(BIN)/python bench/$$name.py; done

# Keeps the present pins. To move them, add UPGRADE=--upgrade.
constraints: .venv/ready
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group test --group lint --universal \
		--python-version 3.10 --no-header --no-annotate --output-file constraints.txt $(UPGRADE)

clean:
	rm -rf .venv .venv-* build

.venv/ready: pyproject.toml constraints.txt
	$(call environment,.venv,-c constraints.txt -e '.[$(ALL_EXTRAS)]' --group test --group lint)

.venv-demo/ready: DEMO_EXTRAS := dagster,airflow,dbt
.venv-demo/ready: pyproject.toml constraints.txt
	$(call environment,.venv-demo,-c constraints.txt -e '.[$(DEMO_EXTRAS)]' --group demo)

.venv-airflow2/ready: pyproject.toml tests/airflow/requirements-2.11.txt
	$(call environment,.venv-airflow2,-e '.[tables]' -r tests/airflow/requirements-2.11.txt)

# Cosmos loads a plugin into Airflow, so it is kept from the other tests.
.venv-dbt/ready: DBT_EXTRAS := airflow,dbt,postgresql
.venv-dbt/ready: pyproject.toml constraints.txt
	$(call environment,.venv-dbt,-c constraints.txt -e '.[$(DBT_EXTRAS)]' astronomer-cosmos==1.15.1 dbt-postgres==1.11.0)

.venv-meltano/ready:
	$(call environment,.venv-meltano,meltano==4.4.1)
