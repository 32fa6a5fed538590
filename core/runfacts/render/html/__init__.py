"""The HTML pages, on one manifest and on a whole store. Each is one file that needs no network."""
