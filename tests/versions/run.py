"""Run suite.py on the oldest and the newest that runfacts claims to work with."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(REPOSITORY))

from tests.services.processes import program  # noqa: E402
from tests.services.s3 import s3  # noqa: E402

UV = program("uv")
PRODUCT = [
    "--editable",
    ".[dagster,airflow,meltano,duckdb,postgresql,delta,iceberg,s3,sign]",
    "pandas>=2",
    "pytest>=8",
    "pytest-timeout>=2.3",
]
# By Python's version. The oldest has the lowest version that pyproject.toml allows of each dependency.
ENVIRONMENTS = {
    "3.10": ["--resolution", "lowest-direct", "apache-airflow==2.10.5", "dagster==1.12.0"],
    "3.13": ["--constraint", "constraints.txt"],
}


def run(*command, env=None):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, cwd=REPOSITORY, env=env, check=False, **options)


def find_python(version):
    found = run(UV, "python", "find", "--system", "--no-project", "--no-python-downloads", version)
    return found.stdout.splitlines()[-1] if found.returncode == 0 else None


def build(version, python):
    folder = REPOSITORY / f".venv-python{version}"
    for step in (
        ["venv", "--clear", "--python", python, folder],
        ["pip", "install", "--python", folder, *PRODUCT, *ENVIRONMENTS[version]],
    ):
        if (done := run(UV, "--quiet", *step)).returncode:
            raise SystemExit(f"the environment for Python {version} could not be built:\n{done.stdout}")
    return folder


def passes(folder, variables):
    done = run(
        folder / "bin" / "pytest",
        "-q",
        "--tb=short",
        "--durations=2",
        "-p",
        "no:cacheprovider",
        "tests/versions/suite.py",
        env=variables,
    )
    print(f"== {folder.name}\n{done.stdout}", flush=True)
    return done.returncode == 0


def main():
    pythons = {version: find_python(version) for version in ENVIRONMENTS}
    if missing := [f"python{version}" for version, path in pythons.items() if path is None]:
        raise SystemExit(f"these tests need {' and '.join(missing)} on the PATH")
    with ThreadPoolExecutor() as pool:
        folders = pool.map(build, pythons, pythons.values())
        with s3() as server:
            variables = {**os.environ, **server.environment(), "SUITE_S3_ENDPOINT": server.endpoint}
            variables.pop("PYTHONDONTWRITEBYTECODE", None)
            results = list(pool.map(lambda folder: passes(folder, variables), folders))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
