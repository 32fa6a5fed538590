"""Verify and compare. What decides is pure, and apart from what reads."""
