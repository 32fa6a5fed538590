"""Workers must change no digest, and be safe wherever an orchestrator runs a step."""

import signal
import subprocess
import sys
from random import Random

import pyarrow as pa
import pytest

from runfacts.evidence.budget import Budget
from runfacts.evidence.tables import digest_frame, engine, workers
from runfacts.model.table import TableOptions
from tests.evidence.tables import generate
from tests.evidence.tables.helpers import digest_of, of_frame, problem_of

OPTIONS = {"column_hints": True, "ignore_columns": ("n",)}


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(engine, "BATCH_ROWS", 10)
    return generate.table(generate.KINDS, Random(0), 60)[0].append_column("n", [range(60)])


@pytest.fixture
def parallel(monkeypatch):
    """Turn workers on for small tables. Gives the workers, and the batches that the parent hashed."""

    def turn_on():
        started, local = [], []
        start, hash_batch = workers._Pool.start, workers.hash_batch

        def start_and_wait(pool, _):
            start(pool, 2)
            started.extend(pool._workers)
            for worker in started:
                assert worker.replies.poll(120)

        monkeypatch.setattr(workers, "SERIAL_ROWS", 0)
        monkeypatch.setattr(workers._Pool, "start", start_and_wait)
        monkeypatch.setattr(workers, "hash_batch", lambda *job: local.append(job) or hash_batch(*job))
        return started, local

    return turn_on


def test_workers_change_nothing(table, parallel):
    serial = of_frame(table, **OPTIONS)
    started, local = parallel()
    assert digest_of(serial) and of_frame(table, **OPTIONS) == serial
    assert not local
    assert [worker.process.poll() is not None for worker in started] == [True, True]


def test_the_batch_of_a_killed_worker_is_not_lost(table, parallel):
    serial = of_frame(table, **OPTIONS)
    started, local = parallel()

    def kill_busy_workers(_):
        for worker in started:
            if worker.batch is not None:
                worker.process.kill()

    assert digest_frame(table, TableOptions(**OPTIONS), Budget(progress=kill_busy_workers)) == serial
    assert local


def test_workers_that_cannot_start_only_cost_time(table, parallel, monkeypatch):
    serial = of_frame(table)
    parallel()
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    assert of_frame(table) == serial


def test_a_reason_found_by_a_worker_is_reported(parallel):
    parallel()
    assert problem_of(of_frame({"t": pa.array([2**62], pa.timestamp("s"))})) == ("unsupported-value", "t")


def test_an_interrupt_gets_through_and_ends_the_workers(table, parallel):
    started, _ = parallel()

    def interrupt(_):
        if any(worker.batch is not None for worker in started):
            signal.raise_signal(signal.SIGUSR1)

    def time_out(*_):
        raise TimeoutError

    usual = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            digest_frame(table, TableOptions(), Budget(progress=interrupt))
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert [worker.process.poll() is not None for worker in started] == [True, True]


def test_a_thread_of_a_daemonic_process_in_an_unguarded_script_can_use_workers(tmp_path):
    (tmp_path / "pipeline.py").write_text("""
import multiprocessing, threading
import pyarrow as pa
from runfacts.evidence.budget import Budget
from runfacts.evidence.tables import rows, workers
print("script ran", flush=True)

def step():
    pool = workers._Pool(rows.Job((), False), Budget())
    pool.start(1)
    pool._workers[0].replies.poll(120)
    workers.hash_batch = None  # so only the worker can do it
    batch = pa.RecordBatch.from_arrays([pa.nulls(3)], ["a"])
    print([len(hashed.rows.hashes) for hashed in [*pool.submit(batch), *pool.drain()]], flush=True)
    pool.close()

def in_thread():
    thread = threading.Thread(target=step)
    thread.start()
    thread.join()

process = multiprocessing.get_context("fork").Process(target=in_thread, daemon=True)
process.start()
process.join()
""")
    assert (
        subprocess.check_output([sys.executable, tmp_path / "pipeline.py"], text=True) == "script ran\n[96]\n"
    )


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "max 100000", "memory.max": "max", "memory.current": "1"}, 8),
        ({"cpu.max": "300000 100000"}, 3),
        ({"cpu.max": "150000 100000"}, 0),
        ({"memory.max": str(2 << 30), "memory.current": str(1 << 30)}, 2),
        ({"memory.max": str(1 << 30), "memory.current": str(1 << 29)}, 0),
    ],
)
def test_a_containers_limits_bound_the_workers(files, count, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(workers, "_CGROUP", tmp_path)
    monkeypatch.setattr(pa, "cpu_count", lambda: 64)
    monkeypatch.setattr(workers, "core_count", lambda: 8)
    assert workers.worker_count() == count
