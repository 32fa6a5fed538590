"""Settings, errors and text: the part of the core that is cheap enough to load in every process."""

from runfacts.errors import GateError, RecordingError, RunfactsError, SettingsError, cause_of, is_interrupt
from runfacts.model.text import counted, holds_credential, listed, printable, without_credentials
from runfacts.secret_names import sounds_secret
from runfacts.settings import Settings, check_keywords, load_settings
from runfacts.store.lasting import is_inside, outside_container, outside_folder
from runfacts.urls import anchor, is_url, local_path

__all__ = [
    "GateError", "RecordingError", "RunfactsError", "Settings", "SettingsError", "anchor", "cause_of",
    "check_keywords", "counted", "holds_credential", "is_inside", "is_interrupt", "is_url", "listed",
    "load_settings", "local_path", "outside_container", "outside_folder", "printable", "sounds_secret",
    "without_credentials",
]  # fmt: skip
