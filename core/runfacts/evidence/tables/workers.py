"""Spreads the batches of a large table over the cores.

Hashing a row holds the GIL, so this takes processes. Workers only save time: a batch that one of them fails
on, for any cause, is hashed by the parent.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path

import pyarrow as pa
from msgspec import msgpack

from runfacts.errors import is_interrupt
from runfacts.evidence import children
from runfacts.evidence.budget import Budget
from runfacts.evidence.hashing import core_count
from runfacts.evidence.tables.rows import HashedBatch, Job, hash_batch

SERIAL_ROWS = 300_000  # up to here, starting workers costs more than it saves
_MEMORY_PER_WORKER = 350 << 20
_MAX_MESSAGE = 32 << 20
_CGROUP = Path("/sys/fs/cgroup")
# pyarrow would import pandas if it could, which is slow and of no use to a worker.
_PRELUDE = "sys.modules['pandas'] = None"
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_TOP_PAD_": str(32 << 20),  # or glibc gives back a batch's memory, and faults it in for the next
}


def hash_batches(
    batches: Iterable[pa.RecordBatch], job: Job, budget: Budget
) -> Generator[HashedBatch, None, None]:
    """Hash every batch once, in any order. Closing the iterator ends the workers."""
    pool = _Pool(job, budget)
    rows = 0
    try:
        for batch in batches:
            if rows <= SERIAL_ROWS < rows + batch.num_rows:
                pool.start(worker_count())
            rows += batch.num_rows
            yield from pool.submit(batch)
        yield from pool.drain()
    finally:
        pool.close()


def worker_count() -> int:
    """One worker for each core that we may use, within a container's limits; none for a single core."""
    if not children.can_start():
        return 0
    limits = [core_count(), pa.cpu_count()]  # pyarrow heeds OMP_NUM_THREADS
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        if len(quota := _cgroup_numbers(files)) == 2:
            limits.append(quota[0] // quota[1])
    for files in (
        ["memory.max", "memory.current"],
        ["memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"],
    ):
        if len(memory := _cgroup_numbers(files)) == 2:
            limits.append((memory[0] - memory[1]) // _MEMORY_PER_WORKER)
    return min(limits) if min(limits) > 1 else 0


def _cgroup_numbers(files: list[str]) -> list[int]:
    try:
        return [
            int(word) for file in files for word in (_CGROUP / file).read_text().split() if word.isdigit()
        ]
    except OSError:
        return []


def serve(requests: Connection, replies: Connection) -> None:
    """The worker's side: say that we are ready, then answer each batch."""
    job = msgpack.decode(requests.recv_bytes(), type=Job)
    replies.send_bytes(b"")
    while True:
        batch = pa.ipc.open_stream(requests.recv_bytes()).read_next_batch()
        replies.send_bytes(msgpack.encode(hash_batch(batch, job)))


class _Worker(children.Child):
    def __init__(self) -> None:
        super().__init__(__name__, _PRELUDE, **_ENVIRONMENT)
        self.ready = False
        self.batch: pa.RecordBatch | None = None


class _Pool:
    def __init__(self, job: Job, budget: Budget) -> None:
        self._job = job
        self._budget = budget
        self._workers: list[_Worker] = []

    def start(self, count: int) -> None:
        try:
            for _ in range(count):
                self._workers.append(_Worker())
                self._workers[-1].requests.send_bytes(msgpack.encode(self._job))
        except OSError as error:  # no more processes or descriptors: go on with those we have
            if is_interrupt(error):
                raise

    def submit(self, batch: pa.RecordBatch) -> Iterator[HashedBatch]:
        """Hand a batch to a worker, or hash it here if none has started yet; yield whatever is done."""
        done = self._collect(timeout=0)
        message = _serialise(batch) if any(worker.ready for worker in self._workers) else None
        while message is not None and (ready := [worker for worker in self._workers if worker.ready]):
            if idle := next((worker for worker in ready if worker.batch is None), None):
                idle.batch = batch
                with suppress(BrokenPipeError):  # it has died, which _collect will see
                    idle.requests.send_bytes(message)
                break
            done += self._collect(timeout=0.1)
        else:
            done.append(hash_batch(batch, self._job))
        yield from done

    def drain(self) -> Iterator[HashedBatch]:
        while any(worker.batch is not None for worker in self._workers):
            yield from self._collect(timeout=0.1)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    def _collect(self, timeout: float) -> list[HashedBatch]:
        self._budget.spend()
        answered = wait([worker.replies for worker in self._workers], timeout) if self._workers else []
        done = []
        for worker in [worker for worker in self._workers if worker.replies in answered]:
            batch, worker.batch, worker.ready = worker.batch, None, True
            try:
                reply = worker.replies.recv_bytes()
            except (EOFError, OSError) as error:
                if is_interrupt(error):
                    raise
                self._workers.remove(worker)
                worker.close()
                reply = b""
            if batch is not None:
                done.append(
                    msgpack.decode(reply, type=HashedBatch) if reply else hash_batch(batch, self._job)
                )
        return done


def _serialise(batch: pa.RecordBatch) -> memoryview | None:
    def write(sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)

    write(measured := pa.MockOutputStream())  # since a buffer that grows is copied again and again
    if measured.size() > _MAX_MESSAGE:
        return None
    message = pa.allocate_buffer(measured.size())
    write(pa.FixedSizeBufferWriter(message))
    return memoryview(message)
