# ruff: noqa: PLW1509
import asyncio
import os
import platform
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

from runfacts.model.reasons import NETWORK
from runfacts.observing.children import calls, kernel
from runfacts.observing.children.commands import Commands
from runfacts.observing.children.follower import FAILED, LEFT_RUNNING, NOT_FOLLOWED
from runfacts.observing.listener import paused, watch

pytestmark = pytest.mark.timeout(120)


def sh(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


def python(code):
    prelude = "import ctypes, mmap, os; libc = ctypes.CDLL(None)\n"
    return subprocess.run([sys.executable, "-I", "-S", "-c", prelude + code], check=False).returncode


def wait_for(condition):
    while not condition():
        time.sleep(0.01)


def keepers():
    """The keepers that this test started, known by the variable that pytest sets."""
    mark = f"PYTEST_CURRENT_TEST={os.environ['PYTEST_CURRENT_TEST']}".encode()
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (
                os.fsencode(Path(kernel.__file__).with_name("keeper.py"))
                in (process / "cmdline").read_bytes()
            ):
                found += [int(process.name)] * (mark in (process / "environ").read_bytes().split(b"\0"))
        except OSError:
            continue
    return found


@pytest.mark.parametrize(
    ("line", "heard"),
    [
        ("sort in.txt > out", ["writes out", "reads in.txt"]),
        ("sort -o old in.txt", ["writes old", "reads in.txt"]),
        ("sort -o in.txt in.txt", ["writes in.txt", "reads in.txt"]),
        ("echo x >> old", ["updates old"]),
        ("echo x > tmp && mv tmp sub", ["writes tmp", "renames tmp sub/tmp"]),
        ("cd sub && cat ../in.txt", ["reads in.txt"]),
        ("cat link/../../in.txt", ["reads in.txt"]),
        ("cat missing; rm missing; mv missing other; true", []),
        ("rm old; rmdir sub/deep", ["removes old"]),
        ("ln in.txt twin", ["reads in.txt", "writes twin"]),
        ("echo sub/*", ["lists sub"]),
        ("sync sub", []),
        ("cat /dev/stdin < in.txt; echo x | cat /dev/stdin", ["reads in.txt"]),
        ("cp /bin/true sub/mine && PATH=.:sub mine", ["writes sub/mine", "runs sub/mine"]),
        ("echo x > 'é \udcff'", ["writes é \udcff"]),
    ],
)
def test_a_shell_line_is_heard_as_what_it_does(here, notes, commands, line, heard):
    (here / "sub/deep").mkdir(parents=True)
    (here / "link").symlink_to("sub/deep")
    (here / "old").write_text("old")
    sh(line)
    assert (list(dict.fromkeys(notes.heard)), notes.missed) == (heard, set())


AT_PAGE_END = """
pages = mmap.mmap(-1, 3 * mmap.PAGESIZE)
start = ctypes.addressof(ctypes.c_char.from_buffer(pages))
libc.mprotect(ctypes.c_void_p(start + 2 * mmap.PAGESIZE), mmap.PAGESIZE, 0)
for offset in (mmap.PAGESIZE - 3, 2 * mmap.PAGESIZE - 7):
    pages[offset : offset + 7] = b"in.txt\\0"
    assert libc.open(ctypes.c_void_p(start + offset), 0) > 0
"""


@pytest.mark.parametrize(
    ("code", "heard", "missed"),
    [
        (
            "d = os.open('.', os.O_DIRECTORY); os.chdir('/'); os.open('in.txt', 0, dir_fd=d)",
            ["reads in.txt"],
            [],
        ),
        (
            "libc.syscall(437, -100, b'in.txt', bytes([2]) + bytes(23), ctypes.c_long(24))",
            ["updates in.txt"],
            [],
        ),
        ("libc.creat(b'new', 0o600); os.truncate('in.txt', 1)", ["writes new", "updates in.txt"], []),
        (AT_PAGE_END, ["reads in.txt"] * 2, []),
        ("assert libc.open(None, 0) == libc.openat(99, b'in.txt', 0) == -1", [], []),
        ("libc.syscall(425, 0, None)", [], ["files opened through io_uring"]),
        ("import pwd; pwd.getpwall()", [], []),
    ],
)
def test_calls_that_no_shell_makes(notes, commands, code, heard, missed):
    assert python(code) == 0
    assert (notes.heard, notes.missed) == (heard, set(missed))


def test_a_program_run_by_descriptor_is_code(here, notes, commands):
    shutil.copy("/bin/true", "mine")
    assert python("os.execve(os.open('mine', os.O_PATH), ['true', 'x' * 9000], {'A': 'b=c'})") == 0
    assert notes.heard == ["runs mine"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the code is x86's")
def test_a_32_bit_call_is_missed(notes, commands):
    code = "m = mmap.mmap(-1, 99, prot=7); m.write(bytes.fromhex('53b80500000031dbcd805bc3'))\n"
    if python(code + "ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(m)))()"):
        pytest.skip("this kernel takes no 32-bit calls")
    assert notes.missed == {"a 32-bit program"}


def test_a_connection_is_missed(notes, commands):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert python(f"import socket; socket.socket().connect({server.getsockname()})") == 0
    assert notes.missed == {NETWORK}


def test_engines_that_open_files_in_native_code(here, notes, commands):
    (here / "in.csv").write_text("a\n1\n")
    job = """
import duckdb, pandas, polars
pandas.read_csv("in.csv").to_parquet("pandas.parquet")
polars.scan_parquet("pandas.parquet").collect().write_csv("polars.csv")
duckdb.sql("COPY (FROM 'polars.csv') TO 'duck.csv'")
"""
    subprocess.run([sys.executable, "-I", "-c", job], check=True)
    expected = {"reads in.csv", "writes pandas.parquet", "reads pandas.parquet", "writes polars.csv"}
    assert set(notes.heard) == expected | {"reads polars.csv", "writes duck.csv"}
    assert (here / "duck.csv").read_text() == "a\n1\n"


def test_the_listener_hears_before_the_file_changes(here, notes, commands):
    before = []
    notes.writes = lambda location, **_: (time.sleep(0.05), before.append(Path(location).read_text()))
    sh("echo new > in.txt")
    assert before == ["b\na\n"]


def test_popen_behaves_as_without_us(here, notes, commands):
    (here / "sub").mkdir()
    script = "echo $$ $PPID; cut -d' ' -f6 /proc/$$/stat; pwd; umask; ls /proc/$$/fd; cat ../in.txt"
    with open("in.txt") as passed:
        options = {"cwd": "sub", "start_new_session": True, "pass_fds": [passed.fileno()], "text": True}
        with Popen(script, shell=True, stdout=PIPE, preexec_fn=lambda: os.umask(0o27), **options) as process:
            said = process.stdout.read().split()
        descriptors = sorted(["0", "1", "2", str(passed.fileno())])
    ids = map(str, (process.pid, os.getpid(), process.pid))
    assert said == [*ids, str(here / "sub"), "0027", *descriptors, "b", "a"]
    assert (process.args, notes.heard, notes.missed) == (script, ["reads in.txt"], set())
    with pytest.raises(ChildProcessError):
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)


@pytest.mark.parametrize(
    "start",
    [
        lambda: Popen(["no-such-program"]),
        lambda: Popen(["./in.txt"]),
        lambda: Popen(["true"], cwd="missing"),
        lambda: Popen(["true"], preexec_fn=lambda: 1 / 0),
        lambda: Popen(["true", "\0"]),
        lambda: Popen(["true", 1]),
        lambda: subprocess.run(["sleep", "9"], timeout=0.05, check=False),
    ],
)
def test_popen_raises_as_without_us(notes, commands, start):
    raised = []
    for listener in (notes, None):
        with (
            watch(listener),
            pytest.raises((OSError, ValueError, TypeError, subprocess.SubprocessError)) as error,
        ):
            start()
        raised.append((error.type, getattr(error.value, "cmd", str(error.value))))
    assert raised[0] == raised[1]
    assert not notes.missed


def test_no_descriptor_or_filter_of_ours_is_where_it_should_not_be(notes, commands):
    def filters():
        tasks = Path("/proc/self/task").glob("*/status")
        return {line for task in tasks for line in task.read_text().splitlines() if "Seccomp" in line}

    before, words = filters(), ["/bin/ls", "/proc/self/fd"]
    followed = subprocess.check_output(words, close_fds=False)
    with paused():
        assert (followed, filters()) == (subprocess.check_output(words, close_fds=False), before)


def test_asyncio_is_followed(notes, commands):
    async def main():
        return await (await asyncio.create_subprocess_exec("sort", "in.txt", stdout=PIPE)).communicate()

    assert (asyncio.run(main())[0], notes.heard) == (b"a\nb\n", ["reads in.txt"])
    wait_for(lambda: not any("asyncio" in thread.name for thread in threading.enumerate()))


def test_two_steps_hear_only_their_own_commands(here, notes, commands):
    def step(name):
        own = type(notes)(here)
        with watch(own):
            for number in range(10):
                sh(f"echo > {name}{number}")
        own.part(Commands).finish()
        return own.heard, own.missed

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(step, "ab")) == [
            ([f"writes {name}{n}" for n in range(10)], set()) for name in "ab"
        ]


def test_a_slow_listener_holds_up_no_other_process(here, notes, commands):
    notes.reads = lambda location: location.endswith("in.txt") and wait_for((here / "other").exists)
    assert sh("cat in.txt & sleep 0.1; touch other; wait") == "b\na\n"


@pytest.mark.skipif(kernel._release() < (5, 19), reason="a signal interrupts a received call there")
def test_a_signal_does_not_fail_a_call_that_waits_for_the_listener(here, notes, commands):
    notes.removes = lambda _: (os.kill(int((here / "pid").read_text()), signal.SIGUSR1), time.sleep(0.05))
    code = "import signal; signal.signal(signal.SIGUSR1, print); open('pid', 'w').write(str(os.getpid()))\n"
    assert python(code + "os.unlink('in.txt')") == 0


def test_a_process_killed_while_it_waits_stops_nothing(here, notes, commands):
    notes.removes = lambda _: (os.kill(int((here / "pid").read_text()), signal.SIGKILL), time.sleep(0.05))
    assert sh("sh -c 'echo $$ > pid; exec rm in.txt'; cat in.txt") == "b\na\n"
    assert (notes.heard, notes.missed) == (["writes pid", "reads in.txt"], set())


@pytest.mark.parametrize("bug", [ZeroDivisionError, SystemExit])
@pytest.mark.parametrize("place", ["listener", "calls", "receive", "resume"])
def test_a_bug_fails_no_command(notes, commands, monkeypatch, place, bug):
    def fail(*_):
        raise bug

    owner, name = {"listener": (notes, "reads"), "calls": (calls, "notices")}.get(place, (kernel, place))
    monkeypatch.setattr(owner, name, fail)
    assert [sh("sort in.txt | cat"), sh("sort in.txt")] == ["a\nb\n"] * 2
    assert FAILED in notes.missed


def test_a_process_that_the_listener_starts_is_not_followed(notes, commands):
    notes.writes = lambda *_, **__: notes.heard.append(sh("cat in.txt"))
    sh("echo > out")
    assert notes.heard == ["b\na\n"]


def test_a_daemon_outlives_the_step_and_then_the_keeper_ends(here, notes, commands):
    waits = "for _ in $(seq 1200); do [ -e go ] && break; sleep 0.05; done"  # ends even if the test fails
    sh(f"setsid sh -c '{waits}; sort in.txt >tmp; mv tmp out' >/dev/null 2>&1 &")
    commands.finish()
    assert (notes.missed, len(keepers())) == ({LEFT_RUNNING}, 1)
    (here / "go").touch()
    wait_for(lambda: not keepers())
    assert ((here / "out").read_text(), notes.heard) == ("a\nb\n", [])


def test_without_its_keeper_a_command_runs_as_it_is(notes, commands):
    sh("true")
    os.kill(*keepers(), signal.SIGKILL)
    wait_for(lambda: not commands._follower._answerer.can_enlist())
    assert (sh("cat < in.txt"), notes.heard, notes.missed) == ("b\na\n", ["reads in.txt"], {"the command sh"})


def test_a_preexec_fn_that_closes_our_descriptors_runs_as_it_is(notes, commands):
    said = subprocess.check_output(["cat", "in.txt"], preexec_fn=lambda: os.closerange(3, 999))
    assert (said, notes.heard, notes.missed) == (b"b\na\n", [], {NOT_FOLLOWED})


def test_a_setuid_program_is_named(notes, commands, caplog):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        program = shutil.copy("/bin/false", f"{folder}/elevate")
        user = None if os.getuid() else 65534
        assert (subprocess.call([program], user=user), caplog.text) == (1, "")
        os.chmod(program, 0o4755)
        subprocess.call([program], user=user)
    if notes.missed == {calls.CLOSED_PROCESS}:
        pytest.skip("root may not look into another user's process here")
    assert "'elevate' cannot gain privileges while runfacts follows it" in caplog.text
