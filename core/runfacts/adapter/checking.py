"""Checking what was recorded, and showing it. A step that only records does not load this."""

from runfacts.audit.api import verify_with
from runfacts.audit.differences import shown

__all__ = ["shown", "verify_with"]
