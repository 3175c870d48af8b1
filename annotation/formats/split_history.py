"""The splits of earlier exports, kept beside the project file so that no image moves between train and test."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..index import DirectoryIndex, ImageSummary
from ..project import Project, read_project_data, update_project_data
from ..serialization import decode_file_value, encode_value
from ..storage import read_json
from .options import SPLIT_NAMES, ExportOptions

_DATA_NAME = "splits"


@dataclass(frozen=True)
class _History:
    """The splits under one seed and one set of shares. It is stored under their hash."""

    salt: str = ""
    """It enters the hash. Version 1 stored only a hash that includes the directory's path."""
    splits: Mapping[str, str] = field(default_factory=dict)
    """By image digest, which survives a rename, and by name, which survives an edit of the image file."""

    def __post_init__(self) -> None:
        if unknown := set(self.splits.values()) - {*SPLIT_NAMES}:
            raise ValueError(f"{min(unknown)!r:.40} is not a split")


def read_splits(index: DirectoryIndex, options: ExportOptions) -> dict[str, str]:
    """Return image name -> split for the images of earlier exports with the same seed and shares."""
    splits: dict[str, str] = {}
    histories = _decode_histories(index.project, read_project_data(index.project, _DATA_NAME))
    for key, history in sorted(histories.items(), key=lambda item: not item[1].salt):
        if key == _compute_key(history.salt, options):
            splits |= history.splits
    return {
        summary.name: splits[key]
        for summary in index.summaries.values()
        for key in _list_image_keys(index, summary)
        if key in splits
    }


def write_splits(index: DirectoryIndex, options: ExportOptions, splits: Mapping[str, str]) -> None:
    """`splits` maps image names to splits."""
    _add_splits(index, _compute_key("", options), "", splits)


def import_split_history(index: DirectoryIndex, history_path: Path) -> None:
    """Copy a version 1 history of `index.directory` from the user's data directory."""
    document = read_json(history_path)
    history = decode_file_value(_History, document | {"salt": document["directory"]}, "history", history_path)
    _add_splits(index, history_path.stem, history.salt, history.splits)


def _add_splits(index: DirectoryIndex, key: str, salt: str, splits: Mapping[str, str]) -> None:
    additions = {
        image_key: splits[summary.name]
        for summary in index.summaries.values()
        if summary.name in splits
        for image_key in _list_image_keys(index, summary)
    }

    def merge_history(document: Any) -> Any:
        histories = _decode_histories(index.project, document)
        return encode_value({**histories, key: _History(salt, {**histories.get(key, _History()).splits, **additions})})

    update_project_data(index.project, _DATA_NAME, merge_history)


def _list_image_keys(index: DirectoryIndex, summary: ImageSummary) -> tuple[str, str]:
    return index.project.get_image_name(summary.record), summary.image_digest


def _compute_key(salt: str, options: ExportOptions) -> str:
    return hashlib.sha256(json.dumps([salt, options.seed, options.split_fractions]).encode()).hexdigest()[:32]


def _decode_histories(project: Project, document: Any) -> Mapping[str, _History]:
    return decode_file_value(dict[str, _History], document or {}, _DATA_NAME, project.directory)
