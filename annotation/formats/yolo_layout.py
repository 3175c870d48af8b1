"""Finds the images, label files and class names of a YOLO dataset, by the conventions of the tools that write one."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..dataset import is_image_name
from ..errors import FileError
from ..labels import get_label_key
from ..storage import read_text
from .entries import translate_errors
from .image_lookup import list_files

_SPLIT_NAMES = ("train", "val", "valid", "validation", "test")
_CLASS_FILE_PATTERN = re.compile(r"(?i)(?:classes|labels|predefined_classes)\.txt|.*\.(?:names|labels)")
_OTHER_FILE_PREFIXES = ("readme", "license", "notes")
_LABEL_ROW_PATTERN = re.compile(r"\s*\d[\d.]*(?:\s+[\d.eE+-]+){4}")

# Unlike the methods of Path before Python 3.14, these never raise for a malformed declared path.
_is_file, _is_directory = os.path.isfile, os.path.isdir


@dataclass(frozen=True)
class FilePair:
    """At least one of the two files exists."""

    image_path: Path | None
    label_path: Path | None
    image_name: str
    """The POSIX path relative to the dataset's directory, without a suffix if the image is missing."""

    @property
    def name_length(self) -> int:
        """The number of parts after `images/<split>/`."""
        *directories, _ = self.image_name.split("/")
        if "images" in directories:
            directories = directories[directories.index("images") + 1 :]
        return 1 + len(directories) - bool(directories and directories[0] in _SPLIT_NAMES)


class YoloLayout:
    """Raises FileError if `path` holds no dataset. A split that cannot be found is listed in `failures`."""

    def __init__(self, path: Path) -> None:
        self.root = Path(os.path.abspath(path if path.is_dir() else path.parent))  # noqa: PTH100 (removes `..`)
        if self.root.name == "labels":
            self.root = self.root.parent
        self.failures: list[FileError] = []
        self._class_lists: dict[Path, dict[int, str]] = {}
        self._configuration_path, self._configuration = _find_configuration(path, self.root)
        self.has_keypoints = "kpt_shape" in self._configuration
        with translate_errors(self._configuration_path, "malformed dataset file"):
            self._names = _parse_class_names(self._configuration.get("names"))
            paths = self._list_split_files() if self._configuration.keys() & _SPLIT_NAMES else _list_paths(self.root)
        self.pairs = self._pair_files(paths)
        if not any(pair.label_path for pair in self.pairs):
            raise self.failures[0] if self.failures else FileError(path, "it contains no YOLO label file")

    def find_class_names(self, pair: FilePair) -> Mapping[int, str]:
        """Return the names in the YAML file or else in the nearest class file; none if the dataset has neither."""
        paths = [path for path in (pair.label_path, pair.image_path) if path is not None]
        nearest_paths = [path for path in self._class_lists if any(path.parent in other.parents for other in paths)]
        if not nearest_paths:
            lists = list(self._class_lists.values())
            if not self._names and any(names != lists[0] for names in lists):
                raise FileError(paths[0], "its directory has no class file, and those of the other directories differ")
            return self._names or (lists[0] if lists else {})
        class_path = max(nearest_paths, key=lambda path: len(path.parts))
        numbers = {get_label_key(name): number for number, name in self._names.items()}
        for number, name in self._class_lists[class_path].items():
            if numbers.get(get_label_key(name), number) != number:
                cause = f"class {name!r:.80} has another number in {self._configuration_path.name} than in {class_path}"
                raise FileError(paths[0], f"{cause}; remove the names that are wrong")
        return self._names or self._class_lists[class_path]

    def _list_split_files(self) -> list[Path]:
        """Return the files of the splits that the YAML file names, and the class files above them."""
        directory = self._configuration_path.parent
        candidates = _list_candidates(self._configuration.get("path") or ".", directory)
        base = next(filter(_is_directory, candidates), directory)
        paths: list[Path] = []
        for key in _SPLIT_NAMES:
            value = self._configuration.get(key) or []
            for declared_path in [value] if isinstance(value, str) else value:
                found = next(filter(None, map(self._list_split, _list_candidates(declared_path, base, directory))), [])
                # Roboflow names a test split even if it has none.
                if not found and key != "test":
                    cause = f"`{key}` is {declared_path!r:.200}, which has no images or labels under {base}"
                    self.failures.append(FileError(self._configuration_path, cause))
                paths += found
        parents = {parent for path in {path.parent for path in paths} for parent in (path, *path.parents)}
        parents = {parent for parent in parents if parent.is_relative_to(base)}
        return [*dict.fromkeys(paths), *(path for parent in sorted(parents) for path in _list_class_files(parent))]

    def _list_split(self, path: Path) -> list[Path]:
        """`path` is a directory of images, or a text file that lists them."""
        if path.suffix.lower() == ".txt" and _is_file(path):
            lines = filter(None, map(str.strip, read_text(path).splitlines()))
            paths = [found for line in lines for found in _find_listed_files(line, path.parent)]
        else:
            paths = [*_list_paths(path), *_list_paths(_replace_directory(path, "images", "labels"))]
        # A file from elsewhere must not make an import copy any directory of photographs.
        is_dataset = path.is_relative_to(self.root) or any(path.suffix == ".txt" for path in paths)
        return paths if is_dataset else []

    def _pair_files(self, paths: Sequence[Path]) -> list[FilePair]:
        image_paths = [path for path in dict.fromkeys(paths) if is_image_name(path.name)]
        image_stems = {path.with_suffix("") for path in image_paths}
        text_paths = []
        for path in dict.fromkeys(paths):
            if _CLASS_FILE_PATTERN.fullmatch(path.name) and not _is_label_file(path, image_stems):
                self._class_lists[path] = dict(enumerate(map(str.strip, read_text(path).strip().splitlines())))
                if not self._class_lists[path] and not self._names:
                    raise FileError(path, "the file is empty; expected one class name per line")
            elif path.suffix.lower() == ".txt":
                text_paths.append(path)
        label_paths = [path for path in text_paths if "labels" in self._get_parts(path)] or [
            path
            for path in text_paths
            if path.with_suffix("") in image_stems
            or not (path.name.lower().startswith(_OTHER_FILE_PREFIXES) or path.stem in _SPLIT_NAMES)
        ]
        labels_by_stem = {path.with_suffix(""): path for path in label_paths}
        pairs = []
        for path in image_paths:
            stem = path.with_suffix("")
            label_path = labels_by_stem.get(_replace_directory(stem.parent, "images", "labels") / stem.name)
            label_path = label_path or labels_by_stem.get(stem)
            if label_path or "images" in self._get_parts(path):
                pairs.append(FilePair(path, label_path, "/".join(self._get_parts(path))))
        for path in sorted(set(label_paths) - {pair.label_path for pair in pairs if pair.label_path}):
            *directories, name = self._get_parts(path.with_suffix(""))
            pairs.append(
                FilePair(None, path, (_replace_directory(Path(*directories), "labels", "images") / name).as_posix())
            )
        return pairs

    def _get_parts(self, path: Path) -> tuple[str, ...]:
        """Return the parts below the closest directory that holds both `path` and the dataset's directory."""
        pairs = enumerate(zip(path.parts, self.root.parts, strict=False))
        return path.parts[next((index for index, (part, other) in pairs if part != other), len(self.root.parts)) :]


def _find_configuration(path: Path, root: Path) -> tuple[Path, dict[str, Any]]:
    """Return the dataset's YAML file and its content, which is empty if there is none."""
    if _is_yaml(path) and not path.is_dir():
        path = Path(os.path.abspath(path))  # noqa: PTH100
        if not (configuration := _read_configuration(path)):
            raise FileError(path, "not a YOLO dataset file: it has neither `names` nor `train`")
        return path, configuration
    for pattern in ("[!.]*", "[!.]*/[!.]*"):
        found = {other: _read_configuration(other) for other in sorted(root.glob(pattern)) if _is_yaml(other)}
        paths = [other for other, configuration in found.items() if configuration]
        if any(found[other] != found[paths[0]] for other in paths):
            names = ", ".join(other.relative_to(root).as_posix() for other in paths)
            raise FileError(path, f"it has several dataset files ({names:.200}); import one of them")
        if paths:
            return paths[0], found[paths[0]]
    return path, {}


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def _read_configuration(path: Path) -> dict[str, Any]:
    try:
        # This loader keeps every value as text, so a class named `no` or `010` keeps its name.
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise FileError(path, f"invalid YAML: {' '.join(str(error).split())}") from error
    if document is None:
        raise FileError(path, "the file is empty")
    if not isinstance(document, dict) or not document.keys() & {"names", "train"}:
        return {}
    return {key: value for key, value in document.items() if value not in ("", "null", "~")}


def _parse_class_names(names: object) -> dict[int, str]:
    if names is None:
        return {}
    items = list(names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else [])
    if not items or not all(isinstance(name, str) for _, name in items):
        raise ValueError("`names` is neither a list nor a mapping of class names")
    return {int(index): name for index, name in items}


def _list_candidates(declared_path: str, *bases: Path) -> Iterator[Path]:
    """Yield where `declared_path` may be. It may come from another machine, so its trailing parts are tried too."""
    path = Path(declared_path.replace("\\", "/"))
    parts = [part for part in path.parts if part not in ("..", path.anchor)]
    for base in dict.fromkeys(bases):
        yield base.joinpath(*parts)  # Roboflow's `../train/images` is below the YAML file.
        if not declared_path.startswith(("//", "\\\\")):  # Windows would connect to that host.
            yield Path(os.path.normpath(base / path))
        yield from (base.joinpath(*parts[start:]) for start in range(1, len(parts)))


def _find_listed_files(line: str, directory: Path) -> list[Path]:
    """Return the image that a line of a split's list names, with its label file."""
    for path in _list_candidates(line, directory):
        label_paths = (
            _replace_directory(path.parent, "images", "labels") / f"{path.stem}.txt",
            path.parent / f"{path.stem}.txt",
        )
        found = [other for other in dict.fromkeys([path, *label_paths]) if _is_file(other)]
        if found and (found != [path] or path.is_relative_to(directory)):
            return found
    return []


def _list_paths(directory: Path) -> list[Path]:
    return [directory.joinpath(*parts) for parts in list_files(directory)] if _is_directory(directory) else []


def _list_class_files(directory: Path) -> Iterable[Path]:
    return sorted(path for path in directory.glob("[!.]*") if _CLASS_FILE_PATTERN.fullmatch(path.name))


def _replace_directory(directory: Path, name: str, replacement: str) -> Path:
    """Replace the last part that equals `name`, as Ultralytics does."""
    parts = list(directory.parts)
    if name in parts:
        parts[-1 - parts[::-1].index(name)] = replacement
    return Path(*parts)


def _is_label_file(path: Path, image_stems: set[Path]) -> bool:
    """Tell the labels of an image called `classes.jpg` from a class file."""
    text = read_text(path).strip()
    has_image = any(stem.name == path.stem for stem in image_stems)
    return _LABEL_ROW_PATTERN.match(text) is not None or (has_image and not text)
