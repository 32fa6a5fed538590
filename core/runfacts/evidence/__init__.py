"""A location in, a digest or a reason out. Nothing is read outside a root."""
