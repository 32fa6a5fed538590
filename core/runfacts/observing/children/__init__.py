"""Seeing what a step's commands touch. Nothing here hashes a file or knows a manifest.

`commands` is a step's part, and has two sources: `words` says which files a command names, and `follower` has
the kernel report those that it really opens. `subprocesses` and `foreground` are the two ways in.
"""
