"""Finds the image that a dataset names. A declared name never leads outside the image directory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from ..dataset import fold_name, is_image_name, list_directory
from ..errors import FileError
from ..sequences import group_items

type Parts = tuple[str, ...]

# Where the formats keep their images, relative to the annotation file or the image directory.
_IMAGE_DIRECTORY_NAMES = ("images", "images_384_VarV2", "")
# The directories of an absolute or `..` path are those of another machine, so only its file name has to agree.
_FOREIGN_PATH = re.compile(r"[\\/]|\w+:|\.\.[\\/]")
_PLAIN_NAME = re.compile(r"(?!\.)[^\\/:]+")


@dataclass(frozen=True)
class ImageMatch:
    path: Path
    parts: Parts
    """The image's path relative to the image directory."""
    matched_count: int
    """How many trailing parts agree with the declared name."""


def list_files(directory: Path, prefix: Parts = ()) -> Iterator[Parts]:
    """Yield the relative paths of the files under `directory` in order, without hidden and system entries."""
    file_names, subdirectory_names = list_directory(directory)
    yield from ((*prefix, name) for name in sorted(file_names))
    for name in sorted(subdirectory_names):
        if os.access(directory / name, os.R_OK):
            yield from list_files(directory / name, (*prefix, name))


class ImageLookup:
    def __init__(self, root: Path, output_directory: Path) -> None:
        self.root = root
        self._output_directory = output_directory.absolute()
        self._prefixes: dict[Path, list[Parts]] = {}

    def find_image(self, declared_name: str, annotation_path: Path, subset: str = "") -> ImageMatch:
        """Raises FileError if no image has that name, or if several match equally well."""
        parts = tuple(part for part in re.split(r"[\\/]", declared_name) if part.strip(". ") and not part.endswith(":"))
        if parts and is_image_name(parts[-1]) and all(map(_PLAIN_NAME.fullmatch, parts)):
            prefixes = self._list_prefixes(annotation_path)
            if _PLAIN_NAME.fullmatch(subset):
                prefixes = [*((*prefix, subset) for prefix in prefixes), *prefixes]
            for prefix in prefixes:
                if os.path.isfile(path := self.root.joinpath(*prefix, *parts)):  # noqa: PTH113 (never raises)
                    return ImageMatch(path, (*prefix, *parts), len(parts))
        candidates = self._parts_by_stem.get(_fold_stem(parts[-1]), []) if parts else []
        if subset and subset in self._directory_names:
            candidates = [candidate for candidate in candidates if subset in candidate[:-1]]
        if not _FOREIGN_PATH.match(declared_name):
            # `b/1.jpg` is another image than `a/1.jpg`.
            candidates = [
                candidate
                for candidate in candidates
                if _count_matched_parts(candidate, parts) == min(len(candidate), len(parts))
            ]
        if not candidates:
            cause = f"image {declared_name!r:.200} is not under {self.root}; give the images' directory (--images)"
            raise FileError(annotation_path, cause)
        if len(candidates) > 1:
            ranks = {candidate: self._rank_candidate(candidate, parts, annotation_path) for candidate in candidates}
            candidates = sorted(ranks, key=ranks.__getitem__, reverse=True)
            if ranks[candidates[0]] == ranks[candidates[1]]:
                names = " or ".join("/".join(candidate) for candidate in candidates[:2])
                raise FileError(annotation_path, f"image {declared_name!r:.200} may be {names}; narrow --images")
        return ImageMatch(self.root.joinpath(*candidates[0]), candidates[0], _count_matched_parts(candidates[0], parts))

    def _list_prefixes(self, annotation_path: Path) -> list[Parts]:
        """Return the directories in which a declared name is tried as it is."""
        if annotation_path not in self._prefixes:
            directory = annotation_path.parent
            bases = [directory.relative_to(self.root).parts] if directory.is_relative_to(self.root) else []
            names = (f"{annotation_path.stem}_images", *_IMAGE_DIRECTORY_NAMES)
            self._prefixes[annotation_path] = [
                (*base, name) if name else base for base in dict.fromkeys([*bases, ()]) for name in names
            ]
        return self._prefixes[annotation_path]

    @cached_property
    def _parts_by_stem(self) -> dict[str, list[Parts]]:
        images = (parts for parts in list_files(self.root) if is_image_name(parts[-1]))
        return group_items(images, lambda parts: _fold_stem(parts[-1]))

    @cached_property
    def _directory_names(self) -> set[str]:
        return {name for group in self._parts_by_stem.values() for parts in group for name in parts[:-1]}

    def _rank_candidate(self, candidate: Parts, parts: Parts, annotation_path: Path) -> tuple[int, ...]:
        path, directory = self.root.joinpath(*candidate), annotation_path.parent
        hints = {fold_name(directory.name), *re.split(r"[\W_]+", fold_name(f"{directory.name}/{annotation_path.stem}"))}
        return (
            # An earlier import's copy ranks last.
            not path.absolute().is_relative_to(self._output_directory),
            _count_matched_parts(candidate, parts),
            candidate[-1] == parts[-1],
            fold_name(candidate[-1]) == fold_name(parts[-1]),
            _count_equal_parts(path.parts, directory.parts),
            sum(fold_name(part) in hints for part in candidate[:-1]),
        )


def _count_matched_parts(candidate: Parts, parts: Parts) -> int:
    return 1 + _count_equal_parts(candidate[-2::-1], parts[-2::-1])


def _count_equal_parts(first: Parts, second: Parts) -> int:
    """Return the length of the common prefix."""
    pairs = zip(first, second, strict=False)
    return len(list(takewhile(lambda pair: fold_name(pair[0]) == fold_name(pair[1]), pairs)))


def _fold_stem(name: str) -> str:
    return fold_name(name.rpartition(".")[0] if is_image_name(name) else name)
