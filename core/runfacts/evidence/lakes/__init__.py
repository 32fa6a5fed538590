"""Delta and Iceberg tables: folders whose log says which of their files are the table.

folder.py     A table's files, read through the root's own driver, so that no other login is needed
versions.py   What a format's driver gives: a version, its live files and its commits
formats.py    The table of formats, and telling that a folder is a table
delta.py, delta_reader.py, iceberg.py    The drivers
slices.py     Which files belong to a partition
view.py       One version of one slice, and its digests
tables.py     Finding the table that an entry names, for a recorder and for a verifier
"""
