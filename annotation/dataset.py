"""Images on disk and the annotation file that belongs to each."""

from __future__ import annotations

import base64
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path, PureWindowsPath

from .errors import FileError, describe_os_error
from .images import IMAGE_SUFFIXES, Pixels, read_image, read_image_header
from .labelme import encode_labelme_annotation, read_labelme_annotation
from .model import Annotation
from .orientation import align_annotation
from .storage import read_json, write_atomically

EXPORT_MANIFEST_NAME = "maskcount-manifest.json"
OVERLAY_SUFFIX = ".overlay.jpg"
_SYSTEM_DIRECTORIES = frozenset({"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"})


@dataclass(frozen=True, order=True)
class ImageRecord:
    image_path: Path
    """The LabelMe file itself if the image exists only as its `imageData`."""
    annotation_path: Path
    """The LabelMe file, which need not exist."""

    def read_annotation(self) -> Annotation:
        """Return the stored annotation, checked against the image's size, or an empty one with status `new`."""
        if not os.path.lexists(self.annotation_path):
            return Annotation(read_image_header(self.image_path).size)
        annotation = read_labelme_annotation(self.annotation_path)
        header = read_image_header(*self.get_image_source(annotation))
        try:
            return align_annotation(annotation, header)
        except ValueError as error:
            raise FileError(self.annotation_path, str(error)) from error

    def read_pixels(self, annotation: Annotation | None = None, *, min_side: int | None = None) -> Pixels:
        """Decode the image. Image data embedded in `annotation` takes precedence, as in labelme."""
        return read_image(*self.get_image_source(annotation), min_side=min_side)

    def get_image_source(self, annotation: Annotation | None) -> tuple[Path, bytes | None]:
        """Return the file that holds the image, and the image's content if that is the LabelMe file."""
        if annotation is None and self.image_path == self.annotation_path:
            annotation = read_labelme_annotation(self.annotation_path)
        if annotation is None or not (image_data := annotation.source.get("imageData")):
            return self.image_path, None
        try:
            return self.annotation_path, base64.b64decode(image_data)
        except (TypeError, ValueError) as error:
            raise FileError(self.annotation_path, f"`imageData` is not base64: {error}") from error

    def encode_annotation(self, annotation: Annotation) -> bytes:
        if self.image_path == self.annotation_path:
            return encode_labelme_annotation(annotation, str(annotation.source.get("imagePath") or ""))
        image_path = Path(os.path.relpath(self.image_path, self.annotation_path.parent))
        return encode_labelme_annotation(annotation, image_path.as_posix())

    def write_annotation(self, annotation: Annotation) -> None:
        write_atomically(self.annotation_path, self.encode_annotation(annotation))


def find_image_records(path: Path, *, recursive: bool = True) -> list[ImageRecord]:
    """Return the record of an image or a LabelMe file, or those of a directory tree, sorted by path.

    Exports and overlays are skipped. An unreadable subdirectory becomes a record whose methods raise FileError.
    """
    if not path.is_dir():
        return [get_image_record(path)]
    unpaired_paths: list[Path] = []
    file_names, subdirectory_names = list_directory(path)
    records = list(_scan_directory(path, file_names, subdirectory_names if recursive else [], unpaired_paths))
    if not unpaired_paths:
        return records
    records_by_image = {os.path.abspath(record.image_path): record for record in records}  # noqa: PTH100
    for annotation_path in unpaired_paths:
        try:
            record = _follow_image_path(annotation_path)
        except FileError:
            continue  # Directories also hold JSON files that are not annotations.
        key = os.path.abspath(record.image_path)  # noqa: PTH100 (lexical, so it makes no system call per component)
        existing = records_by_image.get(key)
        if existing is None or not os.path.lexists(existing.annotation_path):
            records_by_image[key] = ImageRecord((existing or record).image_path, annotation_path)
    return sorted(records_by_image.values(), key=lambda record: record.image_path.parts)


def get_image_record(path: Path) -> ImageRecord:
    """Return the record of one image or LabelMe file."""
    if not _is_file(path):
        raise FileError(path, "no such file or directory")
    prefix = fold_name(path.name.partition(".")[0])
    names = {name for name in list_directory(path.parent)[0] if fold_name(name).startswith(prefix)}
    image_names = set(filter(is_image_name, names))
    if not _is_json_name(path.name):
        return ImageRecord(path, path.with_name(pair_files(path.parent, image_names | {path.name}, names)[path.name]))
    for image_name, annotation_name in pair_files(path.parent, image_names, names).items():
        if annotation_name == path.name:
            return ImageRecord(path.with_name(image_name), path)
    return _follow_image_path(path)


def list_directory(directory: Path) -> tuple[set[str], list[str]]:
    """Return the names of the files and of the subdirectories, without hidden and system entries or directory links."""
    try:
        with os.scandir(directory) as iterator:
            entries = [entry for entry in iterator if entry.name[0] != "." and entry.name not in _SYSTEM_DIRECTORIES]
        return (
            {entry.name for entry in entries if (_is_file(entry) if entry.is_symlink() else entry.is_file())},
            [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)],
        )
    except OSError as error:
        raise FileError(directory, f"cannot list the directory: {describe_os_error(error)}") from error


def pair_files(directory: Path, image_names: Iterable[str], file_names: Collection[str]) -> dict[str, str]:
    """Return the annotation file name of each image. No two images get the same one, on any file system.

    `1.jpg` gets `1.json`. Of images that share a stem, one gets `1.json` and the others `1.png.json`.
    """
    json_names = {name[:-5]: name for name in sorted(file_names) if _is_json_name(name)}
    groups = defaultdict(list)
    for name in sorted(image_names):
        stem = _get_stem(name)
        groups[fold_name(_get_stem(stem) if "." in stem and is_image_name(stem) else stem)].append(name)
    pairs = {}
    for names in groups.values():
        if len(names) == 1:
            stem = _get_stem(names[0])
            pairs[names[0]] = json_names.get(names[0]) or json_names.get(stem) or f"{stem}.json"
        else:
            pairs |= _pair_similar_names(directory, names, json_names)
    return pairs


def fold_name(name: str) -> str:
    """Return a key that is equal for file names that Windows or macOS treats as equal."""
    return unicodedata.normalize("NFC", name).casefold()


def is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES and not name.endswith(OVERLAY_SUFFIX)


def _pair_similar_names(directory: Path, names: list[str], json_names: dict[str, str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    existing_stems = [stem for stem in dict.fromkeys([*names, *map(_get_stem, names)]) if stem in json_names]
    for stem in existing_stems:
        declared_name = _read_declared_image_name(directory / json_names[stem])
        candidates = [name for name in names if stem in (name, _get_stem(name))]
        owners = [declared_name] if declared_name in candidates else [name for name in candidates if name not in pairs]
        if owners:
            pairs.setdefault(owners[0], json_names[stem])
    taken_stems = set(map(fold_name, existing_stems))
    for name in names:
        if name not in pairs:
            stems = chain([_get_stem(name), name], (f"{name}.{number}" for number in count(2)))
            stem = next(stem for stem in stems if fold_name(stem) not in taken_stems)
            taken_stems.add(fold_name(stem))
            pairs[name] = f"{stem}.json"
    return pairs


def _scan_directory(
    directory: Path, file_names: set[str], subdirectory_names: list[str], unpaired_paths: list[Path]
) -> Iterator[ImageRecord]:
    """Yield the records of a tree in path order, and append its JSON files without an image to `unpaired_paths`."""
    pairs = pair_files(directory, filter(is_image_name, file_names), file_names)
    unpaired_names = file_names.difference(pairs.values(), pairs, [EXPORT_MANIFEST_NAME])
    unpaired_paths += [directory / name for name in sorted(filter(_is_json_name, unpaired_names))]
    for name in sorted([*pairs, *subdirectory_names]):
        path = directory / name
        if name in pairs:
            yield ImageRecord(path, directory / pairs[name])
            continue
        try:
            listing = list_directory(path)
        except FileError:
            yield ImageRecord(path, path / f"{name}.json")
            continue
        if EXPORT_MANIFEST_NAME not in listing[0]:
            yield from _scan_directory(path, *listing, unpaired_paths)


def _follow_image_path(annotation_path: Path) -> ImageRecord:
    """Return the record of a LabelMe file whose image has another name, is elsewhere or is embedded."""
    document = read_json(annotation_path)
    if not isinstance(document, dict) or "shapes" not in document:
        raise FileError(annotation_path, "not a LabelMe file: it has no `shapes` list")
    declared_path = PureWindowsPath(str(document.get("imagePath") or ""))
    # An absolute path from another machine is followed by its file name.
    for relative_path in (declared_path.as_posix(), declared_path.name):
        image_path = Path(os.path.normpath(annotation_path.parent / relative_path))
        if not relative_path.startswith("//") and is_image_name(image_path.name) and _is_file(image_path):
            return ImageRecord(image_path, annotation_path)
    if not document.get("imageData"):
        raise FileError(annotation_path, f"its image {declared_path.as_posix()!r:.200} does not exist")
    return ImageRecord(annotation_path, annotation_path)


def _read_declared_image_name(annotation_path: Path) -> str | None:
    try:
        return PureWindowsPath(read_json(annotation_path)["imagePath"]).name
    except (FileError, KeyError, TypeError):
        return None


def _get_stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _is_json_name(name: str) -> bool:
    return name[-5:].lower() == ".json"


def _is_file(path: os.PathLike[str]) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (before Python 3.14, `Path.is_file` raises for some paths)
