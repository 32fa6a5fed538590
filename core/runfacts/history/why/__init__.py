"""`why`: following a change in a dataset back to where it entered."""
