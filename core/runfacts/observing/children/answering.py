"""The threads that answer filtered calls, and the keeper that stands behind them.

Whatever goes wrong in a thread, all of them leave, and the keeper lets the commands run on.
"""

import _socket
import contextlib
import ctypes
import errno
import mmap
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

from runfacts.observing.children import kernel
from runfacts.observing.listener import paused

MAX_THREADS = 32
_KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")
_lifelines: set[_socket.socket] = set()


def _drop_lifelines() -> None:
    """A forked child must not keep a keeper waiting for a parent that has died."""
    while _lifelines:
        _lifelines.pop().close()


os.register_at_fork(after_in_child=_drop_lifelines)


class Answerer:
    """Hands each call of the processes that `enlist` to `hear`, then lets it continue.

    Raises OSError, with a sentence as its `strerror`, where that cannot be done.
    """

    def __init__(
        self, hear: Callable[[kernel.SystemCall, Callable[[], bool]], None], failed: Callable[[], None]
    ) -> None:
        self._hear, self._failed = hear, failed
        self._filter = kernel.Filter()
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._idle = self._alive = 0
        self._taps: set[int] = set()
        self.arrived: set[int] = set()  # the tickets of the processes that are filtered
        self.left_running = False
        self._held = contextlib.ExitStack()
        with self._held:
            self._to_threads, self._arrivals = self._pair(self._held)
            self._stop, stopped = self._pair(self._held)
            self._start_keeper()
            self._poll = self._held.enter_context(select.epoll())
            self._poll.register(stopped, select.EPOLLIN)
            self._poll.register(self._arrivals, select.EPOLLIN | select.EPOLLONESHOT)
            with self._lock:
                self._add_thread()
                self._held = self._held.pop_all()

    @staticmethod
    def _pair(held: contextlib.ExitStack) -> tuple[_socket.socket, _socket.socket]:
        ends = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        for end in ends:
            held.callback(end.close)
            end.setblocking(True)  # whatever default timeout the step has set
        return ends

    def _start_keeper(self) -> None:
        def detach_and_try() -> None:
            # The keeper is our grandchild, so no wait() of the step meets it. The process between tries the
            # filter, which a command could not do without losing its right to gain privileges.
            if child := kernel.fork():
                try:
                    self._filter.install()
                    os._exit(0 if child > 0 else errno.EAGAIN)
                except OSError as error:
                    os._exit(error.errno or errno.EINVAL)
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)  # a command may still need it to clean up

        with contextlib.ExitStack() as theirs:
            self._lifeline, lifeline = self._pair(self._held)
            self._to_keeper, taps = self._pair(self._held)
            _lifelines.add(self._lifeline)
            self._held.callback(_lifelines.discard, self._lifeline)
            theirs.callback(lifeline.close)
            theirs.callback(taps.close)
            # Each thread receives calls into a slot of memory that the keeper can read after our death.
            theirs.callback(os.close, slots := kernel.memory_file())
            os.ftruncate(slots, MAX_THREADS * kernel.NOTIFICATION.size)
            self._slots = self._held.enter_context(mmap.mmap(slots, 0))
            numbers = map(str, (kernel.RECEIVE, kernel.SEND, kernel.NOTIFICATION.size))
            code = subprocess.call(
                [sys.executable, "-I", "-S", _KEEPER, *numbers],
                stdin=lifeline.fileno(),
                stdout=taps.fileno(),
                stderr=slots,
                cwd="/",
                start_new_session=True,
                preexec_fn=detach_and_try,
            )
        if code == errno.EBUSY:
            raise OSError(code, "another program already follows this process")
        if code:
            raise OSError(code, "the system refuses a seccomp filter")

    def can_enlist(self) -> bool:
        """Tell whether the keeper is there, and this is the process that it stands behind."""
        try:
            return self._lifeline in _lifelines and bool(self._to_keeper.send(b"?", _socket.MSG_NOSIGNAL))
        except OSError:
            return False

    def enlist(self, ticket: int) -> None:
        """Filter the calling process, a child that is about to exec. On failure it runs as it is."""
        with contextlib.suppress(OSError):
            self._to_keeper.send(b"?", _socket.MSG_NOSIGNAL)  # the step's preexec_fn may have closed it
            tap = self._filter.install()
            rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, tap.to_bytes(4, "little"))]
            self._to_keeper.sendmsg([b"+"], rights, _socket.MSG_NOSIGNAL)
            self._to_threads.sendmsg([b"%d" % ticket], rights, _socket.MSG_NOSIGNAL)
            os.close(tap)

    def close(self) -> None:
        """Wait for the calls that are being heard, and leave whatever still runs to the keeper."""
        if self._lifeline in _lifelines:
            self._tell_threads_to_leave()
        for thread in self._threads:
            thread.join()

    def _tell_threads_to_leave(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._stop.shutdown(_socket.SHUT_WR)

    def _add_thread(self) -> None:
        thread = threading.Thread(
            target=self._work, args=[len(self._threads)], name="runfacts-follow", daemon=True
        )
        thread.start()
        self._threads.append(thread)
        self._idle += 1
        self._alive += 1

    def _work(self, slot: int) -> None:
        try:
            with paused():  # a process that the listener starts must not wait for the listener
                self._serve(slot * kernel.NOTIFICATION.size)
        except BaseException:
            self._failed()
        finally:
            self._tell_threads_to_leave()
            with self._lock:
                self._alive -= 1
                if not self._alive:
                    self._release()

    def _serve(self, offset: int) -> None:
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._slots, offset))
        while True:
            # A descriptor wakes one thread, and then no other until it is armed again.
            ((descriptor, events),) = self._poll.poll(maxevents=1)
            if descriptor == self._arrivals.fileno():
                self._admit()
            elif descriptor not in self._taps:
                return
            elif events & select.EPOLLHUP:
                self._poll.unregister(descriptor)
                self._taps.remove(descriptor)
                os.close(descriptor)
            else:
                self._answer(descriptor, offset, address, bool(events & select.EPOLLIN))

    def _admit(self) -> None:
        ticket, rights, _, _ = self._arrivals.recvmsg(32, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)
        self._taps.add(tap := int.from_bytes(rights[0][2], "little"))
        self.arrived.add(int(ticket))
        for arm, descriptor in ((self._poll.register, tap), (self._poll.modify, self._arrivals.fileno())):
            arm(descriptor, select.EPOLLIN | select.EPOLLONESHOT)

    def _answer(self, tap: int, offset: int, address: int, has_call: bool) -> None:
        received = has_call and kernel.receive(tap, address)
        self._poll.modify(tap, select.EPOLLIN | select.EPOLLONESHOT)
        if not received:
            return
        # A signal can fail a call with EINTR until it is received, so a thread is kept free of the listener.
        with self._lock, contextlib.suppress(RuntimeError):  # there may be no thread to be had
            self._idle -= 1
            if not self._idle and len(self._threads) < MAX_THREADS:
                self._add_thread()
        call = kernel.SystemCall(kernel.NOTIFICATION.unpack_from(self._slots, offset))
        self._hear(call, lambda: kernel.is_waiting(tap, address))
        with self._lock:
            self._idle += 1
        kernel.resume(tap, call.id)

    def _release(self) -> None:
        poll = select.poll()
        for tap in self._taps:
            poll.register(tap, 0)
        self.left_running = sum(bool(events & select.POLLHUP) for _, events in poll.poll(0)) < len(self._taps)
        while self._taps:
            os.close(self._taps.pop())
        with self._held:
            self._lifeline.shutdown(_socket.SHUT_WR)
