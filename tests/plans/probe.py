"""Stands in for an integration, so that isolation is tested without an orchestrator's start-up time."""

from importlib import import_module


def load_module(load):
    return getattr(import_module(load.target.module), "RESULT", None)
