"""The Linux calls behind following: seccomp's user notification, as seccomp_unotify(2) describes it."""

import ctypes
import os
import re
import struct
import sys

# The calls that are held until we answer, by their numbers on x86-64 and aarch64.
_CALLS = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "link": (86, None),
    "linkat": (265, 37),
    "truncate": (76, 45),
    "getdents": (78, None),
    "getdents64": (217, 61),
    "execve": (59, 221),
    "execveat": (322, 281),
    "connect": (42, 203),
    "io_uring_setup": (425, 425),
    "open_by_handle_at": (304, 265),
    "chroot": (161, 51),
    "pivot_root": (155, 41),
    "setns": (308, 268),
}
_MACHINE = os.uname().machine
_IS_ARM = _MACHINE == "aarch64"
_ARCHITECTURE = 0xC00000B7 if _IS_ARM else 0xC000003E
_SECCOMP, _MEMFD_CREATE, _PROCESS_VM_READV = (277, 279, 270) if _IS_ARM else (317, 319, 310)
_NAMES = {number: name for name, numbers in _CALLS.items() if (number := numbers[_IS_ARM]) is not None}
# A 32-bit program's open, creat, unlink, execve, rename, openat and openat2: enough to tell that one ran.
_CALLS_32_BIT = (5, 8, 10, 11, 38, 322 if _IS_ARM else 295, 437)

RECEIVE, SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x80082102
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_SET_NO_NEW_PRIVS = 38
NOTIFICATION = struct.Struct("=QI4xiI8x6Q")  # id, thread, call number, architecture, arguments
_PAGE = 4096

# PyDLL keeps the GIL. These calls do not block, and getting it back from a busy step takes 5 ms each time.
_libc = ctypes.PyDLL(None, use_errno=True)
_libc.syscall.argtypes = [ctypes.c_long] * 7
_libc.ioctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p]
_libc.syscall.restype = ctypes.c_long
fork = _libc.fork


def _syscall(number: int, *arguments: int) -> int:
    result: int = _libc.syscall(number, *arguments, *[0] * (6 - len(arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))


def refusal() -> str | None:
    """Say why this system cannot follow a command, as far as that is known without trying."""
    # An older kernel accepts the filter, but cannot let a call continue, or tell that its last process ended.
    if sys.platform != "linux" or _release() < (5, 8):
        return "following needs Linux 5.8 or later"
    if _MACHINE not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        return "following needs a 64-bit Python on x86-64 or aarch64"
    if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":
        return "following needs /proc"
    return None


class Filter:
    """The filter, built ahead so that a forked child has little to do."""

    def __init__(self) -> None:
        load, if_equal, if_at_least, give = 0x20, 0x15, 0x35, 0x06
        allow, notify = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x7FC00000)

        def notify_on(numbers: list[int]) -> list[tuple[int, int, int, int]]:
            tests = [(if_equal, len(numbers) - index, 0, number) for index, number in enumerate(numbers)]
            x32 = (if_at_least, len(numbers) + 1, 0, 0x40000000)
            return [(load, 0, 0, 0), x32, *tests, allow, notify]

        native = notify_on(list(_NAMES))
        program = [(load, 0, 0, 4), (if_equal, 0, len(native), _ARCHITECTURE), *native]
        program += notify_on(list(_CALLS_32_BIT))
        self._code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *line) for line in program))
        self._program = (ctypes.c_ulong * 2)(len(program), ctypes.addressof(self._code))
        # From 5.19 on, a signal handler no longer interrupts a call that we have received.
        self._flags = _SPEC_ALLOW | _NEW_LISTENER | (_WAIT_KILLABLE_RECV if _release() >= (5, 19) else 0)

    def install(self) -> int:
        """Filter the calling process for good, and return the tap: the descriptor where its calls arrive."""
        _libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        return _syscall(_SECCOMP, 1, self._flags, ctypes.addressof(self._program))


def memory_file() -> int:
    """Make a file that lives in memory. Some builds of Python lack `os.memfd_create`."""
    name = ctypes.create_string_buffer(b"runfacts")
    return _syscall(_MEMFD_CREATE, ctypes.addressof(name), 1)


def receive(tap: int, address: int) -> bool:
    """Have the kernel write a waiting call to this address. False if the caller was interrupted meanwhile."""
    ctypes.memset(address, 0, NOTIFICATION.size)
    if _libc.ioctl(tap, RECEIVE, address) == 0:
        return True
    if ctypes.get_errno() in (2, 4):  # ENOENT, EINTR
        return False
    raise OSError(ctypes.get_errno(), "a call could not be received")


def is_waiting(tap: int, address: int) -> bool:
    """Tell whether a received call still waits. If not, what was read of its process may be another's."""
    return bool(_libc.ioctl(tap, _IS_VALID, address) == 0)


def resume(tap: int, call_id: int) -> None:
    """Let a call go on as it was made."""
    while _libc.ioctl(tap, SEND, struct.pack("=QqiI", call_id, 0, 0, 1)) and ctypes.get_errno() == 4:
        pass


class SystemCall:
    """A system call that waits for us. `name` is None for that of a 32-bit program."""

    def __init__(self, notification: tuple[int, ...]) -> None:
        self.id, self.thread, number, architecture = notification[:4]
        self.arguments = notification[4:]
        self.name = _NAMES.get(number) if architecture == _ARCHITECTURE else None
        self._pages: dict[int, bytes] = {}

    def _rest_of_page(self, address: int) -> tuple[bytes, int]:
        """Memory is read page by page, because the one after a string's last may not be mapped."""
        number, offset = divmod(address & (2**56 - 1), _PAGE)  # aarch64 may keep a tag in the top byte
        if number not in self._pages:
            page = (ctypes.c_char * _PAGE)()
            spans = (ctypes.c_ulong * 4)(ctypes.addressof(page), _PAGE, number * _PAGE, _PAGE)
            ours = ctypes.addressof(spans)
            _syscall(_PROCESS_VM_READV, self.thread, ours, 1, ours + 16, 1)
            self._pages[number] = page.raw
        return self._pages[number], offset

    def read(self, address: int, size: int) -> bytes:
        """Read the caller's memory."""
        page, offset = self._rest_of_page(address)
        data = page[offset : offset + size]
        return data if len(data) == size else data + self.read(address + len(data), size - len(data))

    def text(self, address: int) -> str:
        """Read a C string."""
        start = b""
        while True:
            page, offset = self._rest_of_page(address + len(start))
            if (end := page.find(0, offset)) >= 0:
                return os.fsdecode(start + page[offset:end])
            start += page[offset:]

    def texts(self, address: int) -> list[str]:
        """Read an array of C strings, as execve takes."""
        texts: list[str] = []
        while address and (pointer := int.from_bytes(self.read(address + 8 * len(texts), 8), "little")):
            texts.append(self.text(pointer))
        return texts
