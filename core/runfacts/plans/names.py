"""The name of a plan's file, which differs for different contexts on any file system."""

import re

_PREFIX, _SUFFIX = "runfacts-plan.", ".json"
_UNSAFE = re.compile(rb"[^a-z0-9_-]")


def plan_file_name(environment: str | None, schedule: str | None, job: str | None) -> str:
    return _PREFIX + ".".join(_escaped(name or "") for name in (environment, schedule, job)) + _SUFFIX


def is_plan_file(name: str) -> bool:
    return name.startswith(_PREFIX) and name.endswith(_SUFFIX) and name.count(".") == 4


def _escaped(name: str) -> str:
    return _UNSAFE.sub(lambda byte: b"%%%02X" % byte[0][0], name.encode(errors="surrogatepass")).decode()
