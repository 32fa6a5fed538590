"""Telling a user's data from one of our documents, without loading the data whole."""

import os

_BLOCK_BYTES = 2**20


def may_hold(path: str, *marks: bytes) -> bool:
    """Tell whether a file is worth parsing: it is small, or a JSON object with one of these marks in it.

    One that cannot be read is, so that its reader reports why.
    """
    if not (os.path.isfile(path) and os.access(path, os.R_OK)) or os.path.getsize(path) <= _BLOCK_BYTES:
        return True
    with open(path, "rb") as file:
        block = file.read(_BLOCK_BYTES)
        if not block.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            return False
        while not any(mark in block for mark in marks):
            if not (more := file.read(_BLOCK_BYTES)):
                return False
            block = block[-max(map(len, marks)) :] + more
    return True
