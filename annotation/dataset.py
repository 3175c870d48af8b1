"""Images on disk and the annotation file that belongs to each."""

from __future__ import annotations

import base64
import os
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import chain, count
from pathlib import Path, PureWindowsPath
from typing import Any

from .errors import FileError, translate_os_errors
from .georeference import read_georeference
from .images import IMAGE_SUFFIXES, Pixels, Raster, open_raster, read_image, read_image_header
from .labelme import decode_labelme_annotation, encode_labelme_annotation, read_labelme_annotation
from .model import EXTENSION_KEY, Annotation
from .orientation import align_annotation
from .picture_binding import SUPERSEDED_KEY, bind_to_picture, is_bound_to_other_picture
from .platforms import make_relative_path
from .recovery import PROJECT_DATA_DIRECTORY_NAME, read_latest_content
from .sequences import group_items
from .sizes import Scale
from .storage import parse_json, read_bytes, read_json, write_atomically

EXPORT_MANIFEST_NAME = "maskcount-manifest.json"
PROJECT_FILE_NAME = "maskcount-project.json"
OVERLAY_SUFFIX = ".overlay.jpg"
_SYSTEM_DIRECTORIES = frozenset({"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found"})


@dataclass(frozen=True, order=True)
class ImageRecord:
    image_path: Path
    """The LabelMe file itself if the image exists only as its `imageData`."""
    annotation_path: Path
    """The LabelMe file, which need not exist."""

    def __hash__(self) -> int:
        return hash(self.image_path)

    def read_annotation(self) -> Annotation:
        """Return the stored annotation, checked against the image's size, or an empty one with status `new`."""
        return self.decode_annotation(read_latest_content(self.annotation_path))

    def decode_annotation(self, content: bytes | None, *, with_scale: bool = True) -> Annotation:
        """Like `read_annotation`, for the `content` of the annotation file. None stands for no file.

        Without `with_scale`, the image's georeference is not looked for.
        """

        def align_to_image(annotation: Annotation) -> Annotation:
            header = read_image_header(*self.get_image_source(annotation))
            if is_bound_to_other_picture(annotation, self.image_path):
                return Annotation(header.size).set_extension(SUPERSEDED_KEY, document)
            return align_annotation(annotation, header)

        if content is None:
            annotation = Annotation(read_image_header(self.image_path).size)
        else:
            document = parse_json(content, self.annotation_path)
            annotation = decode_labelme_annotation(document, self.annotation_path, align_to_image)
        if with_scale and (georeference := read_georeference(self.image_path)) and georeference.pixel_size:
            return replace(annotation, image_scale=Scale(georeference.pixel_size, "m"))
        return annotation

    def open_raster(self, annotation: Annotation | None = None) -> Raster:
        """Like `read_pixels`, but an orthomosaic is read only where it is sliced."""
        return open_raster(*self.get_image_source(annotation))

    def read_pixels(self, annotation: Annotation | None = None, *, min_side: int | None = None) -> Pixels:
        """Decode the image. Image data embedded in `annotation` takes precedence, as in labelme."""
        return read_image(*self.get_image_source(annotation), min_side=min_side)

    def get_image_source(self, annotation: Annotation | None) -> tuple[Path, bytes | None]:
        """Return the file that holds the image, and the image's content if that is the LabelMe file."""
        if annotation is None and self.image_path == self.annotation_path:
            annotation = read_labelme_annotation(self.annotation_path)
        if annotation is None or not (image_data := annotation.source.get("imageData")):
            if annotation is not None and self.image_path == self.annotation_path:
                declared_path = annotation.source.get("imagePath")
                raise FileError(self.annotation_path, f"its image {declared_path!r:.200} does not exist")
            return self.image_path, None
        try:
            return self.annotation_path, base64.b64decode(image_data)
        except (TypeError, ValueError) as error:
            raise FileError(self.annotation_path, f"`imageData` is not base64: {error}") from error

    def encode_annotation(self, annotation: Annotation) -> bytes:
        if self.image_path == self.annotation_path:
            return encode_labelme_annotation(annotation, str(annotation.source.get("imagePath") or ""))
        image_path = make_relative_path(self.image_path, self.annotation_path.parent)
        return encode_labelme_annotation(bind_to_picture(annotation, self.image_path), image_path)

    def write_annotation(self, annotation: Annotation) -> None:
        """Write a file that nobody else has yet. `store` changes existing ones."""
        write_atomically(self.annotation_path, self.encode_annotation(annotation))


def find_image_records(path: Path, *, recursive: bool = True) -> list[ImageRecord]:
    """Return the record of an image or a LabelMe file, or those of a directory tree in natural order.

    Exports and overlays are skipped. An unreadable subdirectory or annotation becomes a record whose methods raise
    FileError.
    """
    if not path.is_dir():
        return [get_image_record(path)]
    unpaired_paths: list[Path] = []
    records = list(_scan_tree(path, recursive, unpaired_paths))
    if unpaired_paths:
        records = _attach_annotations(records, unpaired_paths)
    return sorted(records, key=lambda record: list(map(_compute_name_sort_key, record.image_path.parts)))


def find_records(paths: Iterable[Path]) -> list[ImageRecord | FileError]:
    """Return the records of each directory, image or LabelMe file in `paths`, or its failure, without repeats."""
    list_names = cache(_group_file_names)
    results: list[ImageRecord | FileError] = []
    for path in paths:
        try:
            results += find_image_records(path) if path.is_dir() else [_pair_file(path, list_names)]
        except FileError as error:
            results.append(error)
    return list(dict.fromkeys(results))


def get_image_record(path: Path) -> ImageRecord:
    """Return the record of one image or LabelMe file."""
    return _pair_file(path, _group_file_names)


def get_relative_name(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory` with forward slashes, or its absolute form if it is outside."""
    absolute_path, prefix = os.path.abspath(path), os.path.abspath(directory).rstrip(os.sep) + os.sep  # noqa: PTH100
    return (absolute_path + os.sep).removeprefix(prefix)[:-1].replace(os.sep, "/")


def compute_natural_sort_key(text: str) -> list[tuple[str, int]]:
    """Return a key that sorts "row 2" before "row 10"."""
    return [(letters.casefold(), int(digits or -1)) for letters, digits in re.findall(r"(\D*)(\d{0,18})", text)]


def list_directory(directory: Path, *, follow_links: bool = False) -> tuple[set[str], list[str]]:
    """Return the names of the files and of the subdirectories, without hidden and system entries."""
    with translate_os_errors(directory, "list the directory"):
        with os.scandir(directory) as iterator:
            entries = [entry for entry in iterator if entry.name[0] != "." and entry.name not in _SYSTEM_DIRECTORIES]
        links = [entry for entry in entries if follow_links and entry.is_symlink()]
        return (
            {entry.name for entry in entries if (_is_file(entry) if entry.is_symlink() else entry.is_file())},
            [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
            + [entry.name for entry in links if os.path.isdir(entry)],  # noqa: PTH112
        )


def pair_files(directory: Path, image_names: Iterable[str], file_names: Collection[str]) -> dict[str, str]:
    """Return the annotation file name of each image. No two images get the same one, on any file system.

    `1.jpg` gets `1.json`. Of images that share a stem, one gets `1.json` and the others `1.png.json`.
    """
    json_names = {name[:-5]: name for name in sorted(file_names) if _is_json_name(name)}
    pairs = {}
    for names in group_items(sorted(image_names), _fold_shared_stem).values():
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


def _fold_shared_stem(image_name: str) -> str:
    """`1.jpg`, `1.png` and `1.png.jpg` compete for one annotation file name."""
    stem = _get_stem(image_name)
    return fold_name(_get_stem(stem) if "." in stem and is_image_name(stem) else stem)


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


@lru_cache(maxsize=256)
def _compute_name_sort_key(name: str) -> tuple[list[tuple[str, int]], str]:
    return compute_natural_sort_key(name), name


def _group_file_names(directory: Path) -> dict[str, list[str]]:
    """Return the names of the files by their folded part before the first dot, which paired files share."""
    return group_items(list_directory(directory)[0], lambda name: fold_name(name.partition(".")[0]))


def _pair_file(path: Path, list_names: Callable[[Path], dict[str, list[str]]]) -> ImageRecord:
    if not _is_file(path):
        raise FileError(path, "no such file or directory")
    names = list_names(path.parent).get(fold_name(path.name.partition(".")[0]), [])
    image_names = set(filter(is_image_name, names))
    if not _is_json_name(path.name):
        return ImageRecord(path, path.with_name(pair_files(path.parent, image_names | {path.name}, names)[path.name]))
    for image_name, annotation_name in pair_files(path.parent, image_names, names).items():
        if annotation_name == path.name:
            return ImageRecord(path.with_name(image_name), path)
    return _follow_image_path(path)


def _scan_tree(root: Path, recursive: bool, unpaired_paths: list[Path]) -> Iterator[ImageRecord]:
    """Yield the records under `root`, and append its JSON files without an image to `unpaired_paths`.

    Links to directories are followed last, so that a directory is scanned once and under its own name if it has one.
    """
    visited_paths = set(root.resolve().parents)
    queue = deque([root])
    while queue:
        directory = queue.popleft()
        if (real_path := directory.resolve()) in visited_paths:
            continue
        visited_paths.add(real_path)
        try:
            file_names, subdirectory_names = list_directory(directory, follow_links=True)
        except FileError:
            if directory is root:
                raise
            yield ImageRecord(directory, directory / f"{directory.name}.json")
            continue
        if EXPORT_MANIFEST_NAME in file_names and directory is not root:
            continue
        pairs = pair_files(directory, filter(is_image_name, file_names), file_names)
        yield from (ImageRecord(directory / image_name, directory / name) for image_name, name in pairs.items())
        unpaired_names = file_names.difference(pairs.values(), pairs, [EXPORT_MANIFEST_NAME, PROJECT_FILE_NAME])
        unpaired_paths += [directory / name for name in sorted(filter(_is_json_name, unpaired_names))]
        for name in sorted(set(subdirectory_names) - {PROJECT_DATA_DIRECTORY_NAME}) if recursive else ():
            (queue.append if (directory / name).is_symlink() else queue.appendleft)(directory / name)


def _attach_annotations(records: list[ImageRecord], annotation_paths: list[Path]) -> list[ImageRecord]:
    """Return `records` with the LabelMe files among `annotation_paths`, which are not beside their images."""
    records_by_image = {os.path.abspath(record.image_path): record for record in records}  # noqa: PTH100
    unresolved_paths = []
    for annotation_path in sorted(annotation_paths):
        try:
            record = _follow_image_path(annotation_path)
        except FileError:
            unresolved_paths.append(annotation_path)
            continue
        key = os.path.abspath(record.image_path)  # noqa: PTH100 (lexical, so it makes no system call per component)
        existing = records_by_image.get(key)
        if existing is None or not os.path.lexists(existing.annotation_path):
            records_by_image[key] = ImageRecord((existing or record).image_path, annotation_path)
    keys_by_stem = defaultdict(list)
    for key, record in records_by_image.items() if unresolved_paths else ():
        keys_by_stem[fold_name(record.image_path.stem)].append(key)
    for path in unresolved_paths:
        keys = keys_by_stem[fold_name(path.stem)]
        keys = [key for key in keys if not os.path.lexists(records_by_image[key].annotation_path)]
        content = b""
        try:
            document = parse_json(content := read_bytes(path), path)
            # Directories also hold other JSON files, and annotations of deleted images.
            is_annotation = isinstance(document, dict) and "shapes" in document
            if not (is_annotation and (keys or _lacks_image_directory(document, path))):
                continue
        except FileError:
            if len(keys) == 1:
                records_by_image[keys[0]] = replace(records_by_image[keys[0]], annotation_path=path)
            if len(keys) == 1 or not (keys or b'"shapes"' in content):
                continue
        records_by_image[str(path)] = ImageRecord(path, path)
    return list(records_by_image.values())


def _lacks_image_directory(document: dict[str, Any], annotation_path: Path) -> bool:
    """Return whether MaskCount wrote the file for an image in a directory that has since been renamed or unmounted."""
    declared_path = PureWindowsPath(str(document.get("imagePath")))
    if EXTENSION_KEY not in document or declared_path.as_posix().startswith("//"):
        return False
    return not os.path.isdir(os.path.normpath(annotation_path.parent / declared_path.parent.as_posix()))  # noqa: PTH112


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
