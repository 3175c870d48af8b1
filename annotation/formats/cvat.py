"""CVAT for images, XML 1.1."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

from ..errors import FileError
from ..limits import MAX_DATASET_FILE_BYTES
from ..storage import read_bytes, read_text
from .entries import (
    Entry,
    create_objects,
    create_other_shape,
    find_annotation_files,
    parse_coordinates,
    parse_entry,
    read_annotation_files,
)
from .samples import Sample
from .writer import DatasetWriter

_SOURCE_NAME = "MaskCount"
_OTHER_SHAPE_TYPES = {"polygon": "polygon", "polyline": "linestrip"}
_ILLEGAL_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class CvatWriter(DatasetWriter):
    file_suffix = ".xml"

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        self.output.write_text(self.output.file_name or "annotations.xml", self._encode_document(samples))
        texts = filter(_ILLEGAL_CHARACTERS.search, [*self.labels, *(sample.name for sample in samples)])
        return [f"XML cannot hold a character of {text!r}; it was replaced by U+FFFD." for text in texts]

    def _encode_document(self, samples: Sequence[Sample]) -> Iterator[str]:
        yield '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n  <meta>\n'
        yield f"    <source>{_SOURCE_NAME}</source>\n    <task>\n      <size>{len(samples)}</size>\n      <labels>\n"
        for label in self.labels:
            yield f"        <label><name>{escape(_replace_illegal(label))}</name><type>any</type></label>\n"
        yield "      </labels>\n    </task>\n  </meta>\n"
        attributes = {label: f'label={_quote(label)} source="manual" occluded="0" z_order="0"' for label in self.labels}
        # CVAT numbers the frames of a task in the order of their names.
        for index, sample in enumerate(sorted(samples, key=lambda sample: sample.name)):
            objects, (width, height) = sample.annotation.objects, sample.annotation.image_size
            rows = zip(objects.labels.tolist(), objects.is_box.tolist(), objects.boxes.tolist(), strict=True)
            name, split = _quote(sample.name), sample.split
            yield f'  <image id="{index}" name={name} subset="{split}" width="{width}" height="{height}">\n'
            yield "".join(
                f'    <box {attributes[label]} xtl="{x1:.3f}" ytl="{y1:.3f}" xbr="{x2:.3f}" ybr="{y2:.3f}"/>\n'
                if is_box
                else f'    <points {attributes[label]} points="{x1:.3f},{y1:.3f}"/>\n'
                for label, is_box, (x1, y1, x2, y2) in rows
            )
            yield "  </image>\n"
        yield "</annotations>\n"


def _replace_illegal(text: str) -> str:
    return _ILLEGAL_CHARACTERS.sub("\ufffd", text)


def _quote(text: str) -> str:
    return quoteattr(_replace_illegal(text))


def read_cvat_entries(path: Path) -> Iterator[Entry | FileError]:
    return read_annotation_files(find_annotation_files(path, ".xml"), _read_file)


def _read_file(path: Path) -> list[Entry | FileError]:
    """The entries are returned only if the whole file is well-formed. Each image's elements are freed once parsed."""
    entries = []
    is_own_export = False
    try:
        for _, element in ElementTree.iterparse(io.BytesIO(read_bytes(path, MAX_DATASET_FILE_BYTES))):
            if element.tag == "image":
                location = f"image {element.get('name')!r:.200}"
                entries.append(parse_entry(path, location, _parse_image, path, element, is_own_export))
                element.clear()
            elif element.tag == "meta":
                is_own_export = element.findtext("source") == _SOURCE_NAME
            elif element.tag == "track":
                raise FileError(path, "it holds video tracks; export the task from CVAT as `CVAT for images 1.1`")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        read_text(path, MAX_DATASET_FILE_BYTES)  # Names the encoding if that is the cause.
        raise FileError(path, f"invalid XML: {error}") from error
    if element.tag != "annotations":
        raise FileError(path, f"not a CVAT file: its root is <{element.tag:.80}> instead of <annotations>")
    return entries


def _parse_image(path: Path, image: ElementTree.Element, is_own_export: bool) -> Entry:
    rows: list[list[str]] = []
    labels, is_box, other_shapes = [], [], []
    omitted_counts: Counter[str] = Counter()
    for element in image:
        attributes = element.attrib
        if element.tag == "box":
            rows.append([attributes["xtl"], attributes["ytl"], attributes["xbr"], attributes["ybr"]])
            labels.append(attributes["label"])
            is_box.append(True)
        elif element.tag == "points":
            for vertex in _split_vertices(attributes["points"]):
                rows.append(vertex * 2)
                labels.append(attributes["label"])
                is_box.append(False)
        elif element.tag in _OTHER_SHAPE_TYPES:
            vertices = parse_coordinates(_split_vertices(attributes["points"]), 2)
            other_shapes.append(create_other_shape(attributes["label"], vertices, _OTHER_SHAPE_TYPES[element.tag]))
            omitted_counts[f"a {element.tag}, which is kept but not counted"] += 1
        else:
            omitted_counts[f"<{element.tag:.40}> is not supported"] += 1
    return Entry(
        path,
        image.attrib["name"],
        create_objects(parse_coordinates(rows, 4), labels, is_box),
        image_size=(round(float(image.get("width") or 0)), round(float(image.get("height") or 0))),
        other_shapes=tuple(other_shapes),
        # CVAT also lists the frames that nobody has annotated.
        is_complete=is_own_export or bool(rows),
        has_distinct_objects=is_own_export,
        omitted_counts=omitted_counts,
    )


def _split_vertices(text: str) -> list[list[str]]:
    vertices = [vertex.split(",") for vertex in text.split(";") if vertex.strip()]
    if any(len(vertex) != 2 for vertex in vertices):
        raise ValueError(f"`points` is {text!r:.80}; expected `x,y;x,y`")
    return vertices
