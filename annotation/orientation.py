"""Shapes from tools that ignore EXIF orientation, moved to the upright image."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .images import ImageHeader
from .labelme import LABELME_VERSION
from .labelme_compatibility import is_x_anylabeling_file, repair_other_shape
from .labelme_extension import EXTENSION_KEY
from .model import Annotation
from .objects import FloatArray, Objects
from .tiff import get_flipped_axes


def orient_points(points: ArrayLike, header: ImageHeader) -> FloatArray:
    """Map (N, 2) `points` in pixels of the stored image to pixels of the upright image."""
    stored = np.asarray(points, np.float64).reshape(-1, 2)
    transposed = stored[:, ::-1] if header.orientation > 4 else stored
    return np.where(get_flipped_axes(header.orientation), header.size - transposed, transposed)


def orient_annotation(annotation: Annotation, header: ImageHeader) -> Annotation:
    """Map all shapes from the stored image to the upright image. Raises ValueError if one cannot be mapped."""
    other_shapes = []
    for source in annotation.other_shapes:
        shape = repair_other_shape(source)
        if shape is None or shape["shape_type"] == "mask":
            raise ValueError(f"a {source.get('shape_type')!r:.40} shape cannot be rotated")
        other_shapes.append(shape | {"points": orient_points(shape["points"], header).tolist()})
    boxes = Objects.from_boxes(orient_points(annotation.objects.boxes, header), "").boxes
    objects = replace(annotation.objects, boxes=boxes)
    return replace(annotation, image_size=header.size, objects=objects, other_shapes=tuple(other_shapes))


def align_annotation(annotation: Annotation, header: ImageHeader) -> Annotation:
    """Return `annotation` in pixels of the upright image. Raises ValueError if its declared size contradicts that."""
    declared_size = annotation.image_size
    if not _ignores_orientation(annotation, header):
        if 0 not in declared_size and declared_size != header.size:
            raise ValueError("declared size {}×{} differs from the image's {}×{}".format(*declared_size, *header.size))
        return annotation if declared_size == header.size else replace(annotation, image_size=header.size)
    try:
        if EXTENSION_KEY in annotation.source:
            raise ValueError("other shapes in it were drawn on the upright image")
        oriented = orient_annotation(annotation, header)
        if ((oriented.objects.centers < -1) | (oriented.objects.centers - 1 > header.size)).any():
            raise ValueError("some shapes are outside the unrotated image")
    except ValueError as error:
        raise ValueError(
            f"it was saved without applying the image's EXIF orientation {header.orientation}, and {error}; "
            "check it in the tool that saved it"
        ) from error
    # The version tells the next reader that the saved file is upright.
    return replace(oriented, source={**annotation.source, "version": LABELME_VERSION})


def _ignores_orientation(annotation: Annotation, header: ImageHeader) -> bool:
    if header.orientation == 1:
        return False
    stored_size = header.size[::-1] if header.orientation > 4 else header.size
    if 0 not in annotation.image_size:
        if annotation.image_size != stored_size:
            return False
        if stored_size != header.size:
            return True
    shapes = [*filter(None, annotation.objects.sources.tolist()), *annotation.other_shapes]
    return is_x_anylabeling_file(annotation.source, shapes)
