"""Naming the compiled libraries that a step imports and that may open files where we cannot see."""

import re
from collections.abc import Iterable
from functools import cache

from runfacts.model.reasons import COMPILED

# Either their file calls are watched, or their compiled code makes none.
_KNOWN = re.compile(
    r"(?:dagster|apache-airflow|dbt|runfacts|astronomer-cosmos|sqlglot|psycopg2?|pydantic|polars|pyiceberg)(?:-.*)?"
    r"|numpy|pandas|scipy|scikit-learn|statsmodels|numba|llvmlite|numexpr|bottleneck|matplotlib|pillow"
    r"|pyarrow|duckdb|deltalake|arro3-core|sqlalchemy|greenlet|boto3|botocore|s3fs|gcsfs|fsspec"
    r"|pyyaml|ruamel-yaml-clib|orjson|ujson|simplejson|msgspec|msgpack|tomli|rpds-py|jiter|protobuf|fastavro"
    r"|markupsafe|charset-normalizer|regex|pendulum|wrapt|cryptography|cffi|bcrypt|blake3|xxhash|mmh3|rapidfuzz"
    r"|zstandard|lz4|brotli|cramjam|aiohttp|multidict|yarl|frozenlist|propcache|websockets|tornado|psutil"
)


def compiled_libraries(imports: Iterable[str]) -> set[str]:
    """Return the `unseen` name of each of these packages that is such a library, or needs one."""
    return {f"{COMPILED} {name}" for package in imports for name in _compiled_behind(package)}


@cache
def _compiled_behind(package: str) -> list[str]:
    found, packages = [], [package]
    for name in packages:
        if _KNOWN.fullmatch(name):
            continue
        from importlib import metadata  # slow to load, and most steps import only what is known

        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        if re.search(r"\.(?:so|dylib|jar),", distribution.read_text("RECORD") or ""):
            found.append(name)
            continue
        needed = (
            re.match(r"[\w.-]*", line) for line in distribution.requires or () if "extra ==" not in line
        )
        packages += sorted(
            {re.sub(r"[_.]", "-", match[0]).lower() for match in needed if match} - {*packages}
        )
    return found
