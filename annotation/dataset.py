"""Images on disk and the annotation file that belongs to each."""

from __future__ import annotations

import base64
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from maskcount.annotation.errors import FileError, describe_os_error
from maskcount.annotation.images import IMAGE_SUFFIXES, Pixels, read_image, read_image_header
from maskcount.annotation.labelme import encode_labelme_annotation, read_labelme_annotation
from maskcount.annotation.model import Annotation
from maskcount.annotation.storage import read_json, write_atomically

_SYSTEM_DIRECTORIES = frozenset({"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir"})


@dataclass(frozen=True, order=True)
class ImageRecord:
    image_path: Path
    annotation_path: Path
    """The LabelMe file, which need not exist."""

    def read_annotation(self) -> Annotation:
        """Return the stored annotation, checked against the image's size, or an empty one with status `new`."""
        if not self.annotation_path.exists():
            return Annotation(read_image_header(self.image_path).size)
        annotation = read_labelme_annotation(self.annotation_path)
        header = read_image_header(self.image_path, self._decode_embedded_image(annotation))
        if 0 in annotation.image_size:
            return replace(annotation, image_size=header.size)
        if annotation.image_size != header.size:
            cause = "declared size {}×{} differs from the image's {}×{}".format(*annotation.image_size, *header.size)
            if header.orientation > 4 and annotation.image_size == header.size[::-1]:
                cause += f"; its shapes were drawn without applying EXIF orientation {header.orientation}"
            raise FileError(self.annotation_path, cause)
        return annotation

    def read_pixels(self, annotation: Annotation | None = None, *, min_side: int | None = None) -> Pixels:
        """Decode the image. Image data embedded in `annotation` takes precedence, as in labelme."""
        content = self._decode_embedded_image(annotation) if annotation else None
        return read_image(self.image_path, content, min_side=min_side)

    def encode_annotation(self, annotation: Annotation) -> bytes:
        image_path = Path(os.path.relpath(self.image_path, self.annotation_path.parent))
        return encode_labelme_annotation(annotation, image_path.as_posix())

    def write_annotation(self, annotation: Annotation) -> None:
        write_atomically(self.annotation_path, self.encode_annotation(annotation))

    def _decode_embedded_image(self, annotation: Annotation) -> bytes | None:
        image_data = annotation.source.get("imageData")
        try:
            return base64.b64decode(image_data) if image_data else None
        except (TypeError, ValueError) as error:
            raise FileError(self.annotation_path, f"`imageData` is not base64: {error}") from error


def find_image_records(path: Path) -> list[ImageRecord]:
    """Return the record of an image or a LabelMe file, or those of a directory tree, sorted by path."""
    if path.is_dir():
        return sorted(_scan_directory_tree(path), key=lambda record: record.image_path.parts)
    return [get_image_record(path)]


def get_image_record(path: Path) -> ImageRecord:
    """Return the record of one image or LabelMe file."""
    if not path.is_file():
        raise FileError(path, "no such file or directory")
    names = _list_directory(path.parent)[0]
    if path.suffix.lower() != ".json":
        siblings = {path.name, *(name for name in names if _get_stem(name) == path.stem and _is_image_name(name))}
        return next(record for record in _pair_files(path.parent, siblings, names) if record.image_path == path)
    siblings = {name for name in names if name.startswith(_get_stem(path.stem)) and _is_image_name(name)}
    for record in _pair_files(path.parent, siblings, names):
        if record.annotation_path == path:
            return record
    return _follow_image_path(path)


def _follow_image_path(annotation_path: Path) -> ImageRecord:
    """Return the record of a LabelMe file whose image has another name, is elsewhere or is embedded."""
    source = read_labelme_annotation(annotation_path).source
    declared_path = PureWindowsPath(str(source.get("imagePath") or "")).as_posix()
    image_path = Path(os.path.normpath(annotation_path.parent / declared_path))
    if not source.get("imageData") and not os.path.isfile(image_path):  # noqa: PTH113 (never raises)
        raise FileError(annotation_path, f"its image {declared_path!r} does not exist")
    return ImageRecord(image_path, annotation_path)


def _scan_directory_tree(root: Path) -> list[ImageRecord]:
    records: dict[Path, ImageRecord] = {}
    unpaired_paths: list[Path] = []
    directories = [root]
    while directories:
        directory = directories.pop()
        names, subdirectory_names = _list_directory(directory)
        directories += [directory / name for name in subdirectory_names if name not in _SYSTEM_DIRECTORIES]
        paired = list(_pair_files(directory, filter(_is_image_name, names), names))
        records |= {record.image_path: record for record in paired}
        unpaired_names = names - {record.annotation_path.name for record in paired}
        unpaired_paths += [directory / name for name in sorted(unpaired_names) if name.endswith(".json")]
    for path in unpaired_paths:
        try:
            record = _follow_image_path(path)
        except FileError:
            continue  # Directories also hold JSON files that are not annotations.
        existing = records.get(record.image_path)
        if existing is None or not existing.annotation_path.exists():
            records[record.image_path] = record
    return list(records.values())


def _list_directory(directory: Path) -> tuple[set[str], list[str]]:
    """Return the names of the files and of the subdirectories, without hidden entries and directory links."""
    try:
        with os.scandir(directory) as iterator:
            entries = [entry for entry in iterator if not entry.name.startswith(".")]
        return (
            {entry.name for entry in entries if entry.is_file()},
            [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)],
        )
    except OSError as error:
        raise FileError(directory, f"cannot list the directory: {describe_os_error(error)}") from error


def _pair_files(directory: Path, image_names: Iterable[str], file_names: Collection[str]) -> Iterator[ImageRecord]:
    """Pair `1.jpg` with `1.json`. Of images that share a stem, one gets `1.json` and the others `1.png.json`."""
    names_by_stem = defaultdict(list)
    for name in sorted(image_names):
        names_by_stem[_get_stem(name)].append(name)
    for stem, names in names_by_stem.items():
        unclaimed_names = [name for name in names if f"{name}.json" not in file_names]
        owner = unclaimed_names[0] if unclaimed_names else None
        if len(names) > 1 and f"{stem}.json" in file_names:
            declared_name = _read_declared_image_name(directory / f"{stem}.json")
            owner = declared_name if declared_name in names else owner
        for name in names:
            yield ImageRecord(directory / name, directory / f"{stem if name == owner else name}.json")


def _read_declared_image_name(annotation_path: Path) -> str | None:
    try:
        return PureWindowsPath(read_json(annotation_path)["imagePath"]).name
    except (FileError, KeyError, TypeError):
        return None


def _get_stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _is_image_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES
