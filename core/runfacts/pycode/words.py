"""What is known of the names of Python, of common libraries and of the orchestrators."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FRAMEWORKS = ("dagster", "airflow", "cosmos")  # never the project's, wherever they lie
ORCHESTRATORS = (*FRAMEWORKS, "runfacts_")  # how the names of their packages start

# An orchestrator's names that make or connect steps.
BUILDERS = _words(
    "asset multi_asset graph_asset graph_multi_asset asset_check multi_asset_check observable_source_asset "
    "dbt_assets op graph job schedule sensor asset_sensor run_status_sensor run_failure_sensor repository "
    "definitions Definitions define_asset_job ScheduleDefinition materialize with_manifests instrument "
    "DAG dag task task_group TaskGroup setup teardown chain chain_linear cross_downstream DbtDag DbtTaskGroup"
)
# Their keywords that say when and where a step runs, or what a manifest records by itself.
NOT_CODE = _words(
    "name key key_prefix task_id description doc doc_md tags op_tags owner owners group_name kinds "
    "compute_kind code_version version deps inlets outlets partitions_def automation_condition "
    "backfill_policy freshness_policy retry_policy retries retry_delay execution_timeout pool queue "
    "priority_weight trigger_rule on_failure_callback on_success_callback on_retry_callback"
)
STEP_LABELS = _words("key keys task_id dag_id output")  # attributes that only identify a step
CONTEXTS = _words("context _context ctx kwargs")

PRINTING = _words("print debug info warning error len str repr round sum format join")
CACHING = _words("cache lru_cache cached memoize")
CHANGING_AN_OBJECT = _words("append extend insert add update setdefault pop remove clear sort")
CHANGING_THE_PROCESS = _words(
    "seed manual_seed set_seed set_option set_options set_config seterr setlocale setcontext chdir putenv "
    "tzset load_dotenv"
)

# What these give is the same at each load, unless the name is among those that read.
PURE = (
    *ORCHESTRATORS,
    *_words(
        "builtins. calendar. collections. copy. dataclasses. datetime. decimal. enum. fractions. functools. "
        "itertools. json. logging. math. operator. os. pathlib. pendulum. re. runfacts. string. textwrap. "
        "types. typing. zoneinfo. numpy.array pydantic.Field"
    ),
)
READING = _words(
    "open input load read read_text read_bytes readlines glob rglob iterdir listdir scandir walk exists "
    "isfile isdir is_file stat getmtime getsize getpid getlogin uname cpu_count popen urandom now utcnow "
    "today days_ago getboolean getint get_connection get_records get_first get_pandas_df hash id"
)

# After these, any name of the module may be in use.
ANY_NAME = _words("builtins.globals builtins.eval builtins.exec")
IMPORTERS = ("importlib.import_module", "builtins.__import__")
ANY_MODULE = (*IMPORTERS, "importlib.util.spec", "runpy.", "sys.modules")
REACHING_FURTHER = frozenset((*ANY_NAME, *IMPORTERS, "builtins.input"))
ONE_VARIABLE = _words("environ environb getenv getenvb EnvVar")
ANY_VARIABLE = _words("expandvars BaseSettings decouple environs dotenv_values")
# Is searched for in a name, a space, and its first argument.
ASKING_FOR_HOME = re.compile(r"(?:expanduser|Path\.home)\b|(?:environ|getenv|expandvars)\S* .*\bHOME\b")
CALLING_C = (
    *(f"ctypes.{name}" for name in _words("CDLL PyDLL cdll pydll pythonapi LibraryLoader CFUNCTYPE")),
    "cffi.",
    "numpy.ctypeslib.load_library",
)
# What a process is given by whoever starts it, or learns with no call that can be watched.
SURROUNDINGS = {
    name: what
    for what, names in {
        "the command line": "sys.argv sys.orig_argv argparse.ArgumentParser optparse.OptionParser",
        "the standard input": "sys.stdin builtins.input fileinput.input",
        "the state of a file": "os.stat os.lstat os.access os.readlink",
        "the time zone": (
            "time.localtime time.mktime datetime.datetime.fromtimestamp datetime.date.fromtimestamp"
        ),
        "the host or the user": (
            "getpass.getuser os.getlogin os.uname platform.node socket.gethostname os.cpu_count"
        ),
    }.items()
    for name in names.split()
}
