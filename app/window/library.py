"""The user's saved exemplar sets and fine-tuned models, which are files in the data directory."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, unquote

from ...annotation.exemplars import Exemplar, write_exemplar_set
from ...annotation.storage import get_data_directory


def _get_path(directory_name: str, name: str, suffix: str) -> Path:
    """Percent-encode the characters of `name` that a file system reserves."""
    stem = re.sub(r'[\x00-\x1f%<>:"/\\|?*]', lambda match: quote(match[0], safe=""), name)
    return get_data_directory() / directory_name / f"{stem}{suffix}"


def _list_files(directory_name: str, suffix: str) -> dict[str, Path]:
    paths = (get_data_directory() / directory_name).glob(f"*{suffix}")
    return {unquote(path.stem): path for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns)}


def list_exemplar_sets() -> dict[str, Path]:
    """Return name -> file for `read_exemplars`, newest first."""
    return _list_files("exemplar_sets", ".json")


def save_exemplar_set(name: str, exemplars: Sequence[Exemplar]) -> Path:
    path = _get_path("exemplar_sets", name, ".json")
    write_exemplar_set(path, exemplars)
    return path


def list_models() -> dict[str, Path]:
    """Return name -> model file, newest first, without the shipped model."""
    return _list_files("models", ".safetensors")


def create_model_path(name: str) -> Path:
    """Return the path for a new model, named after `name` and the current time."""
    return _get_path("models", f"{name} {datetime.now():%Y-%m-%d %H.%M.%S}", ".safetensors")
