"""Everything besides images and annotations that a count depends on, and the exemplars pinned in a directory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..annotation.dataset import PROJECT_FILE_NAME
from ..annotation.exemplars import Exemplar, decode_exemplars, encode_exemplars, read_exemplars
from ..annotation.project import Project, read_project, read_project_data, update_project_data
from ..annotation.proposal import Match
from ..annotation.recovery import read_latest_content

_DATA_NAME = "exemplars"


@dataclass(frozen=True)
class CountSettings:
    directory: Path | None = None
    """The directory whose annotations the learner is trained on. None restricts it to the counted image."""
    model_path: Path | None = None
    match: Match | None = None
    """None counts by kind, and warns where the appearance would give a very different count."""
    background_words: tuple[str, ...] = ()
    exemplars: tuple[Exemplar, ...] = ()
    """Pinned exemplars, which precede those that are selected automatically."""
    removed_exemplars: frozenset[str] = frozenset()
    """The digests of exemplars that are never selected automatically."""
    use_learning: bool = True
    seed: int = 0
    selects_exemplars: bool = True
    """False restricts the count to the labels of `exemplars` and of the image's own boxes."""
    is_recursive: bool = True
    """Whether the subdirectories of `directory` are included."""
    assume_finished: bool = False
    """Whether every file of another tool is complete."""


def read_count_settings(
    path: Path | None,
    *,
    model_path: Path | None = None,
    exemplars: Path | str | Sequence[Exemplar] | None = None,
    match: Match | str | None = None,
    background_words: Sequence[str] = (),
    use_learning: bool = True,
    seed: int = 0,
    assume_finished: bool = False,
) -> CountSettings:
    """Return the settings of the project that contains `path`, overridden by the other arguments.

    Without a project file, the scope of learning is the directory tree `path`, or the directory of the file `path`.
    A `path` of None stands for an image that has no file.
    """
    is_directory = path is not None and path.is_dir()
    project = read_project(path if is_directory else path.parent) if path else Project(Path())
    pinned, removed = _decode_pins(path and read_project_data(project, _DATA_NAME), project)
    if isinstance(exemplars, Path | str):
        exemplars = read_exemplars(Path(exemplars))
    return CountSettings(
        directory=path and project.directory,
        model_path=model_path or project.model_path,
        match=Match(match) if match else project.match,
        background_words=tuple(background_words or project.background_words),
        exemplars=tuple(exemplars or pinned),
        removed_exemplars=frozenset(removed),
        use_learning=use_learning,
        seed=seed,
        assume_finished=assume_finished,
        selects_exemplars=not exemplars,
        is_recursive=is_directory or has_project_file(project),
    )


def has_project_file(project: Project) -> bool:
    return read_latest_content(project.directory / PROJECT_FILE_NAME) is not None


def pin_exemplars(directory: Path, exemplars: Sequence[Exemplar], *, replace_all: bool = False) -> None:
    """Count every image of `directory` with `exemplars`. `replace_all` unpins the others."""
    _update_pins(directory, lambda pinned, removed: ([*([] if replace_all else pinned), *exemplars], removed))


def unpin_exemplar(directory: Path, exemplar: Exemplar) -> None:
    _update_pins(directory, lambda pinned, removed: ([e for e in pinned if e.digest != exemplar.digest], removed))


def remove_exemplar(directory: Path, exemplar: Exemplar) -> None:
    """Unpin `exemplar` and exclude it from the automatic selection. Its box stays in its image."""
    digest = exemplar.digest
    _update_pins(directory, lambda pinned, removed: ([e for e in pinned if e.digest != digest], {*removed, digest}))


def _decode_pins(document: Any, project: Project) -> tuple[list[Exemplar], set[str]]:
    document = document if isinstance(document, dict) else {}
    exemplars = decode_exemplars(document.get("pinned", []), project.directory)
    return exemplars, set(map(str, document.get("removed") or []))


def _update_pins(
    directory: Path, change: Callable[[list[Exemplar], set[str]], tuple[list[Exemplar], set[str]]]
) -> None:
    project = read_project(directory)

    def change_document(document: Any) -> dict[str, Any]:
        exemplars, removed = change(*_decode_pins(document, project))
        pinned = {exemplar.digest: exemplar for exemplar in exemplars}
        return {"pinned": encode_exemplars(list(pinned.values())), "removed": sorted(removed - pinned.keys())}

    update_project_data(project, _DATA_NAME, change_document)
