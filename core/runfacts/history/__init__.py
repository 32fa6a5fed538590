"""Questions to a store: what ran, where it came from, what was built from it, and why it changed."""
