"""Opens a directory, after moving into it what MaskCount 0.1 stored under its path in the user's data directory.

The old files stay as they are. A marker beside them records that they have been imported.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..annotation.concurrency import ProgressCallback
from ..annotation.dataset import ImageRecord
from ..annotation.errors import FileError
from ..annotation.formats.split_history import import_split_history
from ..annotation.index import DirectoryIndex
from ..annotation.project import Project, choose_model, read_project, update_project
from ..annotation.storage import get_data_directory, read_json, read_text, write_atomically

type _Import = Callable[[DirectoryIndex], object]

# QSettings writes a list as items between commas, and quotes an item that contains a special character.
_LIST_ITEM_PATTERN = re.compile(r'"((?:\\.|[^"\\])*)"|((?:\\.|[^,"\\ ])(?:\\.|[^,"\\])*)')


def open_directory(
    directory: Path,
    records: Sequence[ImageRecord] | None = None,
    *,
    assume_finished: bool = False,
    on_progress: ProgressCallback | None = None,
) -> DirectoryIndex:
    """Return the refreshed index of `directory`, or of `records` in it. Raises FileError."""
    index = DirectoryIndex(directory, records, assume_finished=assume_finished)
    migrate_directory(index)
    index.refresh(on_progress=on_progress)
    return index


def migrate_directory(index: DirectoryIndex) -> bool:
    """Import what is stored for `index.directory`, once, and return whether anything was. Raises FileError.

    The caller refreshes `index` afterwards.
    """
    directory = index.directory
    marker_path = get_data_directory() / "migrated" / _hash_path(directory.resolve())[:24]
    if marker_path.exists() or not directory.is_dir() or not (imports := list(_find_imports(index))):
        return False
    complete_index = DirectoryIndex(directory)
    if not complete_index.records:  # It may be the mount point of a card that is not inserted.
        return False
    for run_import in imports:
        complete_index.refresh()
        run_import(complete_index)
    with suppress(FileError):
        write_atomically(marker_path, os.fsencode(directory.resolve()), create_parents=True)
    return True


def _hash_path(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()


def _find_imports(index: DirectoryIndex) -> Iterator[_Import]:
    """The interval's calibration needs no import, since it is computed from the finished images."""
    directory, data_directory = index.directory, get_data_directory()
    if index.project.assignments.keys() - index.project.assigned_digests.keys():
        yield _add_assigned_digests
    settings = _read_settings(data_directory / "settings.ini")
    for path in dict.fromkeys([directory.absolute(), directory.resolve()]):
        prefix = f"directories/{_hash_path(path)[:16]}"
        if any(settings.get(f"{prefix}/model", ())):
            yield partial(_import_model, model_path=Path(settings[f"{prefix}/model"][0]))
        # The general background words applied to every directory in which the window had shown an image.
        general_words = settings.get("General/background_words") if f"{prefix}/image" in settings else None
        if words := settings.get(f"{prefix}/background_words") or general_words:
            yield partial(_import_background_words, words=words)
    database_path = data_directory / "counts" / f"{_hash_path(directory.resolve())[:24]}.sqlite"
    if database_path.exists():
        from .survey.migration import import_counts_database  # Most processes never need its imports.

        yield partial(import_counts_database, database_path=database_path)
    for history_path in sorted((data_directory / "splits").glob("*.json")):
        with suppress(AttributeError, FileError):  # It may belong to any directory.
            if read_json(history_path).get("directory") == str(directory.resolve()):
                yield partial(import_split_history, history_path=history_path)


def _add_assigned_digests(index: DirectoryIndex) -> None:
    digests = {index.project.get_image_name(record): item.image_digest for record, item in index.summaries.items()}

    def add_digests(project: Project) -> Project:
        assigned = {name: digest for name, digest in digests.items() if name in project.assignments}
        return replace(project, assigned_digests={**assigned, **project.assigned_digests})

    update_project(index.directory, add_digests)


def _import_model(index: DirectoryIndex, model_path: Path) -> None:
    if index.project.model is None and model_path.is_file():
        choose_model(index.directory, model_path)


def _import_background_words(index: DirectoryIndex, words: Sequence[str]) -> None:
    if not read_project(index.directory).background_words:
        update_project(index.directory, lambda project: replace(project, background_words=tuple(words)))


def _read_settings(path: Path) -> dict[str, list[str]]:
    """Return "section/key" -> items from the window's QSettings file, which the command line reads without Qt."""
    settings, section = {}, ""
    with suppress(FileError):
        for line in read_text(path).splitlines():
            key, _, value = line.partition("=")
            if line.startswith("["):
                section = line.strip("[]")
            elif not value.startswith("@"):  # An empty list, or a binary value.
                items = (quoted or plain for quoted, plain in _LIST_ITEM_PATTERN.findall(value))
                settings[f"{section}/{key}".replace("\\", "/")] = [re.sub(r"\\(.)", r"\1", item) for item in items]
    return settings
