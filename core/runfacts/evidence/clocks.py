"""The clocks that stamp local files."""

import os
import sys
import time

TICK_NS = 20_000_000  # longer than a tick of the clock that a kernel stamps files from
_CLOCK_REALTIME_COARSE = 5  # Linux stamps files from this clock, which lags the other by up to a tick
_SERVED = ("nfs", "cifs", "smb", "fuse", "ceph", "lustre", "gpfs", "beegfs", "9p", "virtiofs", "afs")
_SERVER_SKEW_NS = 5 * 10**9


def file_clock() -> int:
    """Return a time in nanoseconds that no local file written from now on is stamped before."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
    return time.time_ns() - 10_000_000


def clock_skew(path: bytes) -> int:
    """Return how many nanoseconds a file's stamp may be behind our clock, because a file server sets it."""
    try:
        device = os.stat(path).st_dev
        with open("/proc/self/mountinfo", errors="replace") as mounts:
            lines = [line for line in mounts if line.split()[2] == f"{os.major(device)}:{os.minor(device)}"]
    except (FileNotFoundError, PermissionError):
        return 0
    return _SERVER_SKEW_NS if any(line.partition(" - ")[2].startswith(_SERVED) for line in lines) else 0
