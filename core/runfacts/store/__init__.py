"""A directory or object-store prefix of write-once files: no server, no lock, no file that is updated."""
