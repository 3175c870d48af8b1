"""CVAT for images, XML 1.1. An export is a project with one task per split."""

from __future__ import annotations

import io
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

from ..errors import FileError
from ..limits import MAX_DATASET_FILE_BYTES
from ..objects import ExtentOrigin, list_corners
from ..storage import read_bytes
from .entries import (
    NO_SHAPES_REASON,
    Entry,
    Row,
    bound_ellipse,
    bound_mask,
    bound_vertices,
    check_root_tag,
    create_objects,
    create_other_shape,
    parse_coordinates,
    parse_entry,
    parse_extent_origin,
    parse_image_size,
    translate_xml_errors,
)
from .options import SPLIT_NAMES
from .samples import Sample
from .writer import DatasetWriter

ROOT_TAG = "annotations"
_SOURCE_NAME = "MaskCount"
_OTHER_SHAPE_TYPES = {"polygon": "polygon", "polyline": "linestrip"}
_ILLEGAL_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LABEL_TEMPLATE = (
    "        <label><name>{}</name><type>any</type><attributes><attribute><name>box_source</name>"
    "<mutable>False</mutable><input_type>select</input_type><default_value>drawn</default_value>"
    "<values>drawn\npredicted\nassumed</values></attribute></attributes></label>\n"
)


class CvatWriter(DatasetWriter):
    file_suffix = ".xml"
    # Datumaro tries `images/<name>` before `images/<split>/<name>`.
    reserved_directory_names = SPLIT_NAMES

    def write_sample(self, sample: Sample) -> None:
        subdirectory = "" if self.output.file_name else f"{sample.split}/"
        self.write_image(sample, f"{self.output.image_directory}/{subdirectory}{sample.name}")

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        self.output.write_text(self.output.file_name or "annotations.xml", self._encode_document(samples))
        texts = filter(_ILLEGAL_CHARACTERS.search, [*self.labels, *(sample.name for sample in samples)])
        return [f"XML cannot hold a character of {text!r}; it was replaced by U+FFFD." for text in texts]

    def _encode_document(self, samples: Sequence[Sample]) -> Iterator[str]:
        sizes = Counter(sample.split for sample in samples)
        splits = [split for split in SPLIT_NAMES if sizes[split]]
        yield '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n  <meta>\n'
        yield f"    <source>{_SOURCE_NAME}</source>\n    <project>\n"
        yield "      <subsets>{}</subsets>\n      <tasks>\n".format("\n".join(splits))
        for index, split in enumerate(splits):
            yield f"        <task><id>{index}</id><name>{split}</name><size>{sizes[split]}</size>"
            yield f"<mode>annotation</mode><subset>{split}</subset></task>\n"
        yield "      </tasks>\n      <labels>\n"
        yield from (_LABEL_TEMPLATE.format(escape(_replace_illegal(label))) for label in self.labels)
        yield "      </labels>\n    </project>\n  </meta>\n"
        # CVAT numbers the frames of a task in the order of their names.
        for index, sample in enumerate(sorted(samples, key=lambda sample: sample.name)):
            width, height = sample.annotation.image_size
            yield (
                f'  <image id="{index}" name={_quote(sample.name)} subset="{sample.split}" '
                f'task_id="{splits.index(sample.split)}" width="{width}" height="{height}" '
                f"finished_labels={_quote(json.dumps(sample.complete_labels))}>\n"
            )
            yield "".join(_encode_objects(sample))
            yield "  </image>\n"
        yield "</annotations>\n"


def _encode_objects(sample: Sample) -> Iterator[str]:
    """A point without a box of its own stays a point. CVAT ignores the attribute `point`, which an import reads."""
    objects = sample.annotation.objects
    prefixes = {label: f'label={_quote(label)} occluded="0" z_order="0"' for label in objects.label_names}
    columns = (objects.labels, objects.is_box, objects.centers, sample.annotation.extents)
    rows = zip(*(column.tolist() for column in columns), sample.box_sources, strict=True)
    for label, is_box, (x, y), (x1, y1, x2, y2), box_source in rows:
        if box_source == "assumed" and not is_box:
            yield f'    <points {prefixes[label]} source="manual" points="{x:.3f},{y:.3f}"/>\n'
        else:
            source = "manual" if box_source == "drawn" else "auto"
            point = "" if is_box else f' point="{x:.3f},{y:.3f}"'
            yield (
                f'    <box {prefixes[label]} source="{source}" xtl="{x1:.3f}" ytl="{y1:.3f}" xbr="{x2:.3f}" '
                f'ybr="{y2:.3f}"{point}><attribute name="box_source">{box_source}</attribute></box>\n'
            )


def _replace_illegal(text: str) -> str:
    return _ILLEGAL_CHARACTERS.sub("\ufffd", text)


def _quote(text: str) -> str:
    return quoteattr(_replace_illegal(text))


def read_file(path: Path) -> list[Entry | FileError]:
    """The entries are returned only if the whole file is well-formed. Each image's elements are freed once parsed."""
    entries = []
    is_own_export = False
    with translate_xml_errors(path):
        for _, element in ElementTree.iterparse(io.BytesIO(read_bytes(path, MAX_DATASET_FILE_BYTES))):
            if element.tag == "image" and element.attrib:
                location = f"image {element.get('name')!r:.200}"
                entries.append(parse_entry(path, location, _parse_image, element, is_own_export))
                element.clear()
            elif element.tag == "meta":
                is_own_export = element.findtext("source") == _SOURCE_NAME
            elif element.tag == "track":
                raise FileError(path, "it holds video tracks; export the task from CVAT as `CVAT for images 1.1`")
    check_root_tag(path, element, ROOT_TAG)
    return entries


def _parse_image(path: Path, image: ElementTree.Element, is_own_export: bool) -> Entry:
    rows: list[Row] = []
    shapes = []
    omitted_counts: Counter[str] = Counter()
    incomplete_reason = ""
    for element in image:
        if element.get("outside") == "1":
            continue
        if element.tag in _OTHER_SHAPE_TYPES:
            vertices = _split_vertices(element.attrib["points"])
            shapes.append(create_other_shape(element.attrib["label"], vertices, _OTHER_SHAPE_TYPES[element.tag]))
        elif element.tag == "tag":
            omitted_counts["a tag, which marks no object"] += 1
        elif element_rows := _parse_element(element):
            rows += element_rows
        else:
            omitted_counts[f"<{element.tag:.40}> is not supported"] += 1
            incomplete_reason = "it has shapes that are not supported"
    line_count = sum(shape["shape_type"] == "linestrip" for shape in shapes)
    omitted_counts["a polyline, which is kept but not counted"] = line_count
    if not rows and len(shapes) == line_count and not is_own_export:
        incomplete_reason = incomplete_reason or NO_SHAPES_REASON
    # MaskCount 0.1 did not record them, so only the labels that have objects are known to be finished.
    finished_labels = image.get("finished_labels", "[]" if is_own_export and rows else None)
    return Entry(
        path,
        image.attrib["name"],
        create_objects(rows),
        image_size=parse_image_size(image.get("width"), image.get("height")),
        other_shapes=tuple(shapes),
        incomplete_reason=incomplete_reason,
        has_distinct_objects=is_own_export,
        finished_labels=None if finished_labels is None else tuple(map(str, json.loads(finished_labels))),
        omitted_counts=omitted_counts,
        subset=image.get("subset", ""),
    )


def _parse_element(element: ElementTree.Element) -> list[Row]:
    """Return the objects that the element marks: none if it is not supported."""

    def parse_numbers(*names: str) -> list[float]:
        return [float(element.attrib[name]) for name in names]

    label, degrees = element.attrib["label"], float(element.get("rotation") or 0)
    if element.tag == "points":
        return [Row(label, point=vertex) for vertex in _split_vertices(element.attrib["points"])]
    if element.tag == "skeleton":
        texts = [child.attrib["points"] for child in element.findall("points") if child.get("outside") != "1"]
        vertices = parse_coordinates(_split_vertices(";".join(texts)), 2)
        return [Row(label, point=vertices.mean(axis=0).tolist())] if len(vertices) else []
    if element.tag == "box":
        box = x1, y1, x2, y2 = parse_numbers("xtl", "ytl", "xbr", "ybr")
        if degrees:
            box = bound_vertices(list_corners(box), degrees, ((x1 + x2) / 2, (y1 + y2) / 2))
    elif element.tag == "ellipse":
        x, y, radius_x, radius_y = parse_numbers("cx", "cy", "rx", "ry")
        box = bound_ellipse(x, y, radius_x, radius_y, degrees)
    elif element.tag == "mask":
        x, y, width = parse_numbers("left", "top", "width")
        # The runs go along the rows of a window, which may be larger than the object.
        if (bounds := bound_mask(element.attrib["rle"].split(","), width)) is None:
            return []
        box = [x + bounds[1], y + bounds[0], x + bounds[3], y + bounds[2]]
    else:
        return []
    point = element.attrib["point"].split(",") if "point" in element.attrib else None
    return [Row(label, box, point, _get_extent_origin(element))]


def _get_extent_origin(element: ElementTree.Element) -> ExtentOrigin:
    """CVAT changes `source` when a person edits a shape, but keeps its attributes."""
    source = element.get("source")
    if source in ("manual", "semi-auto"):
        return ExtentOrigin.DRAWN
    box_source = element.findtext("attribute[@name='box_source']")
    return parse_extent_origin(box_source or ("predicted" if source == "auto" else "drawn"))


def _split_vertices(text: str) -> list[list[str]]:
    vertices = [vertex.split(",") for vertex in text.split(";") if vertex.strip()]
    if any(len(vertex) != 2 for vertex in vertices):
        raise ValueError(f"`points` is {text!r:.80}; expected `x,y;x,y`")
    return vertices
