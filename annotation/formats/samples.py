"""One image of an export, with exactly the objects that are exported."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..dataset import ImageRecord
from ..images import ImageHeader
from ..model import Annotation
from ..objects import ExtentOrigin
from ..regions import mask_included_points
from ..sizes import Scale

SIZE_COLUMNS = ("box_source", "size_px", "size", "unit")
_BOX_SOURCES = {origin.value: origin.name.lower() for origin in ExtentOrigin}


@dataclass
class Sample:
    record: ImageRecord
    source_name: str
    """The POSIX path relative to the exported directory."""
    annotation: Annotation
    """Its `objects` are exactly the exported ones."""
    header: ImageHeader
    is_embedded: bool
    scale: Scale | None
    complete_labels: tuple[str, ...] = ()
    """The dataset's labels of which every object is marked."""
    name: str = ""
    """The POSIX path relative to the export's image directory."""
    split: str = ""

    @property
    def box_sources(self) -> list[str]:
        return [_BOX_SOURCES[origin] for origin in self.annotation.objects.extent_origins.tolist()]

    @property
    def shape_types(self) -> list[str]:
        return ["rectangle" if is_box else "point" for is_box in self.annotation.objects.is_box.tolist()]

    def read_full_annotation(self) -> Annotation | None:
        """Return the annotation that holds the image, if that is embedded."""
        return self.record.read_annotation() if self.is_embedded else None

    def list_sizes(self) -> list[tuple[str, float | None, float | None, str | None]]:
        """Return the SIZE_COLUMNS of each object. An assumed box measures nothing, so it has no size."""
        factor, unit = (self.scale.units_per_pixel, self.scale.unit) if self.scale else (1, "px")
        return [
            (source, None, None, None)
            if source == "assumed"
            else (source, round(side, 3), round(side * factor, 5), unit)
            for source, side in zip(self.box_sources, self.annotation.extent_sides.tolist(), strict=True)
        ]


def select_objects(annotation: Annotation, *, is_lossless: bool) -> tuple[Annotation, dict[str, int]]:
    """Return `annotation` with only the objects to export, and the number of shapes left out per reason.

    `is_lossless` says that the format holds every LabelMe shape.
    """
    objects = annotation.objects
    is_included = mask_included_points(objects.centers, annotation.regions)
    omitted_counts = {"outside the counted regions": int((~is_included).sum())}
    if is_lossless:
        source = {**annotation.source, "imageData": None}
        return replace(annotation, objects=objects[is_included], source=source), omitted_counts
    is_inside = ((objects.centers >= 0) & (objects.centers <= annotation.image_size)).all(axis=1)
    omitted_counts["a point that repeats a rectangle"] = int((is_included & ~annotation.is_counted).sum())
    omitted_counts["outside the image"] = int((annotation.is_counted & ~is_inside).sum())
    omitted_counts["not an object of a counted label"] = len(annotation.other_shapes)
    selection = replace(annotation, objects=objects[annotation.is_counted & is_inside], other_shapes=())
    return remove_sources(selection), omitted_counts


def remove_sources(annotation: Annotation) -> Annotation:
    """Return `annotation` without other tools' keys, which take most of its memory."""
    objects = replace(annotation.objects, sources=np.empty(len(annotation.objects), object))
    return replace(annotation, objects=objects, source={})
