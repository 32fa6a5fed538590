"""Digests Arrow files in a child process, because a damaged one can crash pyarrow even after validation.

The parent keeps the files, which may lie in an object store, and hands over the bytes asked for.
"""

import io
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from multiprocessing.connection import Connection
from typing import BinaryIO

from msgspec import Struct, msgpack

from runfacts.evidence import children
from runfacts.evidence.budget import Budget
from runfacts.evidence.drivers.ranges import RangeFile
from runfacts.evidence.problems import blaming
from runfacts.model.table import Table, TableOptions

_MAX_READ = 1 << 20


class _Open(Struct, tag=True):
    name: str  # answered with the file's size


class _Read(Struct, tag=True):
    offset: int
    size: int


class _Done(Struct, tag=True):
    table: Table


def digest(
    names: Sequence[str], open_file: Callable[[str], BinaryIO], options: TableOptions, budget: Budget
) -> Table:
    with closing(children.start_reader(__name__)) as child, ExitStack() as opened:
        name, answer = None, msgpack.encode((names, options))
        while True:
            with blaming("reader-crashed", file=name):
                child.requests.send_bytes(answer)
                message = msgpack.decode(child.receive(budget), type=_Open | _Read | _Done)
            if isinstance(message, _Done):
                return message.table
            name = message.name if isinstance(message, _Open) else name
            with blaming("unreadable", file=name):
                if isinstance(message, _Open):
                    opened.close()
                    file = opened.enter_context(open_file(message.name))
                    answer = msgpack.encode(file.seek(0, io.SEEK_END))
                else:
                    file.seek(message.offset)
                    answer = file.read(message.size)


def serve(answers: Connection, questions: Connection) -> None:
    """The child's side. The parent keeps the time."""
    from runfacts.evidence.tables import digest_files_in_process

    def ask(message: _Open | _Read) -> bytes:
        questions.send_bytes(msgpack.encode(message))
        return answers.recv_bytes()

    def open_file(name: str) -> BinaryIO:
        size = msgpack.decode(ask(_Open(name)))
        return io.BufferedReader(RangeFile(lambda *span: ask(_Read(*span)), size, _MAX_READ), 1 << 16)

    names, options = msgpack.decode(answers.recv_bytes(), type=tuple[list[str], TableOptions])
    questions.send_bytes(msgpack.encode(_Done(digest_files_in_process(names, open_file, options, Budget()))))
