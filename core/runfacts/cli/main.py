"""The `runfacts` command. Each command is a module with `configure` and `run`, imported only when used."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from runfacts import __version__
from runfacts.errors import RunfactsError, SettingsError, cause_of
from runfacts.model.text import printable, without_credentials

EXIT_INCOMPLETE = 2
EXIT_INTERRUPTED = 130

# A listing is up to millions of small objects with no cycles, which the collector would walk again and again.
_ALLOCATIONS_PER_COLLECTION = 200_000

COMMANDS = {
    "record": "Write a manifest for a run description",
    "run": "Run any command as a recorded step",
    "verify": "Does the data still match its manifest?",
    "compare": "Did a rerun reproduce a run, and if not, what differs?",
    "status": "Is anything wrong with any dataset?",
    "log": "What ran?",
    "show": "What does this manifest say?",
    "which": "Which run wrote these bytes?",
    "trace": "Where did it come from?",
    "impact": "What was built from it?",
    "why": "Which change, however far upstream, made it differ from the previous run?",
    "report": "Write one HTML page on the store, or on a manifest and all it came from",
    "bundle": "Copy a manifest and its ancestors into a small store",
    "sync": "Copy one store into another",
    "reindex": "Rebuild a store's index, and report damaged manifests",
    "prune": "Remove old runs from a store",
    "keygen": "Make a key pair to sign with",
    "sign": "Sign a manifest",
    "compile": "What is meant to run? Write it down as plans",
    "doctor": "What would go unrecorded?",
    "schema": "Print the JSON Schema of a document",
}


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)  # or Python's last collections would be a tenth of a short command's time
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except (RunfactsError, OSError, MemoryError) as error:
        if isinstance(error, OSError):
            _abandon_stdout()
        if not isinstance(error, BrokenPipeError):
            print(f"runfacts: {printable(cause_of(error))}", file=sys.stderr)
        return EXIT_INCOMPLETE
    except Exception as error:  # Python's own exit code, 1, would read as a verdict
        print(f"runfacts: {_describe_bug(error)}", file=sys.stderr)
        return EXIT_INCOMPLETE
    return status


def _describe_bug(error: Exception) -> str:
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return printable(f"an unexpected {type(error).__name__} at {place} is a bug; nothing was decided")


def _dispatch(arguments: list[str]) -> int:
    flags = arguments[: arguments.index("--")] if "--" in arguments else arguments
    name = arguments[0] if arguments else None
    if "--version" in flags:
        print(f"runfacts {__version__}")
        return 0
    if name not in COMMANDS:
        if "--help" in flags or "-h" in flags:
            print(_overview())
            return 0
        problem = "name a command" if name is None else f"there is no command {without_credentials(name)!r}"
        raise SettingsError(f"{problem}; see runfacts --help")

    from runfacts.cli.arguments import Parser

    command = import_module(f"runfacts.cli.{name}")
    parser = Parser(prog=f"runfacts {name}", description=COMMANDS[name])
    command.configure(parser)
    if "--help" in flags or "-h" in flags:
        parser.print_help()
        return 0
    parser.usage = parser.prog  # or argparse would format one, for errors that we word ourselves
    if name == "run":  # argparse would take flags out of the command
        parser.set_defaults(command=arguments[len(flags) + 1 :])
        arguments = flags
    status: int = command.run(parser.parse_intermixed_args(arguments[1:]))
    return status


def _overview() -> str:
    commands = "\n".join(f"  {name:<9}{summary}" for name, summary in COMMANDS.items())
    return (
        f"usage: runfacts COMMAND [options]\n\n{commands}\n\n"
        "Exit codes: 0 pass, 1 fail, 2 incomplete or a usage error. See runfacts COMMAND --help."
    )


def _abandon_stdout() -> None:
    """Python flushes stdout once more at exit, and would print a traceback if that is what failed."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
