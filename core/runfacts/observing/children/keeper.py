"""The keeper: a detached process that lets filtered calls continue once nobody else does.

A filtered call fails if its tap is closed, and hangs if nobody answers. So each followed command gives the
keeper its tap before it starts. The keeper takes over when the follower closes or dies, and ends with the
last filtered process. It is run as a script with no site packages, and imports next to nothing.
"""

import _socket
import fcntl
import os
import select
import sys

LIFELINE, TAPS, SLOTS = 0, 1, 2  # its standard descriptors


def _resume(tap: int, send: int, notification: bytes) -> None:
    try:  # noqa: SIM105 (contextlib takes longer to import than all the rest)
        fcntl.ioctl(tap, send, notification[:8] + bytes(12) + (1).to_bytes(4, "little"))
    except OSError:
        pass  # it no longer waits


def _answer(tap: int, receive: int, send: int, size: int) -> None:
    try:
        notification = fcntl.ioctl(tap, receive, bytes(size))
    except OSError:
        return  # its caller was interrupted
    _resume(tap, send, notification)


def _take_over(tap: int, send: int, size: int, poll: select.poll) -> None:
    """A call that the follower received and did not answer is not offered again. Its id is in a slot."""
    slots = os.pread(SLOTS, os.fstat(SLOTS).st_size, 0)
    for start in range(0, len(slots), size):
        _resume(tap, send, slots[start : start + size])
    poll.register(tap, select.POLLIN)


def keep(receive: int, send: int, size: int) -> None:
    """Serve until no tap is left and none can arrive."""
    arrivals = _socket.socket(fileno=TAPS)
    poll = select.poll()
    waited = {LIFELINE, TAPS}
    for descriptor in waited:
        poll.register(descriptor, select.POLLIN)
    while waited:
        for descriptor, events in poll.poll():
            if descriptor == TAPS and (message := arrivals.recvmsg(1, _socket.CMSG_SPACE(4)))[0]:
                for _, _, data in message[1]:
                    waited.add(tap := int.from_bytes(data, "little"))
                    poll.register(tap, 0)  # only to learn of its end
                    if LIFELINE not in waited:
                        _take_over(tap, send, size, poll)
            elif descriptor > SLOTS and events & select.POLLIN:
                _answer(descriptor, receive, send, size)
            elif descriptor <= SLOTS or events & select.POLLHUP:
                poll.unregister(descriptor)
                waited.remove(descriptor)
                if descriptor > SLOTS:
                    os.close(descriptor)
                elif descriptor == LIFELINE:
                    for tap in waited - {TAPS}:
                        _take_over(tap, send, size, poll)


if __name__ == "__main__":
    keep(*map(int, sys.argv[1:]))
