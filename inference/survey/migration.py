"""Imports the SQLite file in which MaskCount 0.1 kept a directory's groups, exclusions, hand counts and exemplars."""

from __future__ import annotations

import json
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...annotation.checks import check_square, exclude_annotation
from ...annotation.errors import FileError
from ...annotation.exemplars import decode_exemplars
from ...annotation.index import DirectoryIndex, ImageSummary
from ...annotation.labels import LabelSet
from ...annotation.matching import match_points
from ...annotation.model import Annotation, Square, Status
from ...annotation.objects import Objects, Origin
from ...annotation.project import choose_model
from ...annotation.store import edit_annotation_file
from ..count_settings import pin_exemplars, read_count_settings
from . import groups
from .settings import EXCLUSION_REASON, SURVEY_SECTION, GroupBy, Grouping, SurveySettings, get_copy_key

_DATABASE_VERSION = 1
_NAMESPACES = ("settings", "group_names", "image_groups", "inclusions", "spot_checks", "setups")

type _Values = Mapping[str, Mapping[str, Any]]
"""Namespace -> key -> JSON value."""


def import_counts_database(index: DirectoryIndex, database_path: Path) -> None:
    """Write its content into the project and annotation files. The model's counts are computed again.

    Repeating an interrupted import is safe. Raises FileError.
    """
    summaries = {summary.name: summary for summary in index.summaries.values()}
    try:
        values = _read_values(database_path)
        _import_hand_counts(index, summaries, values)
        for name, is_included in values["inclusions"].items():
            if not is_included and name in summaries and summaries[name].status is not Status.EXCLUDED:
                exclude = partial(exclude_annotation, reason=EXCLUSION_REASON)
                edit_annotation_file(summaries[name].record, exclude, can_defer=True)
        if values["settings"] or any(values["inclusions"].values()):
            SURVEY_SECTION.update(index.directory, partial(_import_groups, index, summaries, values))
        if values["setups"]:
            _import_setup(index, list(values["setups"].values())[-1], database_path)
    except (sqlite3.Error, AttributeError, KeyError, TypeError, ValueError) as error:
        raise FileError(database_path, f"cannot import the counts database: {error}") from error


def _read_values(path: Path) -> _Values:
    values: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        if (version := connection.execute("PRAGMA user_version").fetchone()[0]) != _DATABASE_VERSION:
            raise ValueError(f"its version is {version}; expected {_DATABASE_VERSION}")
        for namespace in _NAMESPACES:
            rows = connection.execute("SELECT key, value FROM entries WHERE namespace = ? ORDER BY rowid", [namespace])
            values[namespace] = {json.loads(key): json.loads(value) for key, value in rows}
    return values


def _import_hand_counts(index: DirectoryIndex, summaries: Mapping[str, ImageSummary], values: _Values) -> None:
    for spot_check in values["spot_checks"].values():
        label = index.labels.get_current_label(spot_check["label"])
        for cell in spot_check["cells"]:
            summary = summaries.get(cell["image_name"])
            if cell["hand_points"] is None or summary is None or summary.completeness.is_complete:
                continue
            if _read_signature(summary.record.image_path) == spot_check["image_signatures"][summary.name]:
                edit = partial(_add_hand_count, label=label, box=cell["box"], points=cell["hand_points"])
                edit_annotation_file(summary.record, edit, can_defer=True)


def _read_signature(path: Path) -> str:
    """Return the value by which the database recognized that an image was replaced."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}"


def _add_hand_count(
    annotation: Annotation, label: str, box: Sequence[float], points: Sequence[Sequence[float]]
) -> Annotation:
    """The hand count was made without seeing the annotation, so a click on one of its objects adds no second one."""
    label = LabelSet(annotation.counts).get_spelling(label)
    square = Square((box[0], box[1], box[2], box[3]), (label,))
    stored, clicked = annotation.counted_objects, Objects.from_points(np.round(points, 2), label)
    stored = stored[square.mask_points(stored.centers, stored.labels)]
    stored_rows, clicked_rows = match_points(stored.centers, clicked.centers, annotation.get_object_side(label) / 2)
    is_kept = stored.is_box | (stored.origins == Origin.USER)
    is_kept[stored_rows] = True
    return check_square(annotation, square, stored[is_kept].append(clicked.remove(clicked_rows)))


def _import_groups(
    index: DirectoryIndex, summaries: Mapping[str, ImageSummary], values: _Values, settings: SurveySettings
) -> SurveySettings:
    digests = {name: summary.image_digest for name, summary in summaries.items()}
    included = [name for name, is_included in values["inclusions"].items() if is_included and name in digests]
    copy_keys = {*settings.included_duplicates, *(get_copy_key(digests[name], name) for name in included)}
    settings = replace(settings, included_duplicates=tuple(sorted(copy_keys)))
    if settings.grouping or "grouping" not in values["settings"]:
        return settings
    group_by, gap_minutes = values["settings"]["grouping"]
    grouping, root_name = Grouping(GroupBy(group_by), gap_minutes), index.directory.resolve().name
    pictures = index.load_pictures()
    times = {
        name: pictures[summary.record].capture.time if summary.record in pictures else None
        for name, summary in summaries.items()
    }
    automatic_groups = groups.assign_groups(grouping, times, root_name)
    new_names: dict[str, str] = {}
    renamed_images = {}
    for name, group in automatic_groups.items():
        # A date in a subdirectory's name was part of the group's name.
        old_group = name.rpartition("/")[0] or root_name if grouping.group_by is GroupBy.SUBDIRECTORY else group
        new_name = values["group_names"].get(old_group, old_group)
        if new_name != old_group and new_names.setdefault(group, new_name) != new_name:
            renamed_images[name] = new_name
    settings = groups.rename_groups(replace(settings, grouping=grouping), new_names, automatic_groups, digests)
    moves = {**renamed_images, **values["image_groups"]}
    return replace(settings, image_groups={digests[name]: group for name, group in moves.items() if name in digests})


def _import_setup(index: DirectoryIndex, setup: Mapping[str, Any], database_path: Path) -> None:
    current = read_count_settings(index.directory)
    if not current.exemplars and (exemplars := decode_exemplars(setup["exemplars"], database_path)):
        pin_exemplars(index.directory, exemplars)
    if current.model_path is None and setup["model_path"] and Path(setup["model_path"]).is_file():
        choose_model(index.directory, Path(setup["model_path"]))
