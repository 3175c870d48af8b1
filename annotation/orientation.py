"""Shapes from tools that ignore EXIF orientation, moved to the upright image."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .images import ImageHeader
from .labelme import LABELME_VERSION
from .labelme_compatibility import is_x_anylabeling_file, repair_other_shape
from .labelme_extension import EXTENTS_KEY
from .model import EXTENSION_KEY, Annotation
from .objects import FloatArray, Objects, Point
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
    objects = _orient_objects(annotation.objects, header)
    return replace(annotation, image_size=header.size, objects=objects, other_shapes=tuple(other_shapes))


def align_annotation(annotation: Annotation, header: ImageHeader) -> Annotation:
    """Return `annotation` in pixels of the upright image. Raises ValueError if its declared size contradicts that."""
    annotation = _undo_xmp_orientation(annotation, header)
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


def _orient_boxes(boxes: ArrayLike, header: ImageHeader) -> FloatArray:
    return Objects.from_boxes(orient_points(boxes, header), "").boxes


def _orient_objects(objects: Objects, header: ImageHeader) -> Objects:
    sizes = objects.sizes[:, ::-1] if header.orientation > 4 else objects.sizes
    return replace(objects, boxes=_orient_boxes(objects.boxes, header), sizes=sizes)


def _undo_xmp_orientation(annotation: Annotation, header: ImageHeader) -> Annotation:
    """Migrate a file of MaskCount 0.1, which applied the orientation that is now ignored and wrote no extents."""
    orientation = header.ignored_orientation
    rotated_size = header.size[::-1] if orientation > 4 else header.size
    is_old_file = EXTENSION_KEY in annotation.source and annotation.get_extension(EXTENTS_KEY) is None
    if orientation == 1 or not is_old_file or annotation.image_size != rotated_size:
        return annotation
    inverse = replace(header, orientation={6: 8, 8: 6}.get(orientation, orientation))

    def orient_tuples(points: ArrayLike) -> tuple[Point, ...]:
        return tuple((x, y) for x, y in orient_points(points, inverse).tolist())

    migrated = replace(
        orient_annotation(annotation, inverse),
        rejected=_orient_objects(annotation.rejected, inverse),
        regions=tuple(replace(region, vertices=orient_tuples(region.vertices)) for region in annotation.regions),
        checked_cells=tuple(map(tuple, _orient_boxes(annotation.checked_cells, inverse).tolist())),
        comments=tuple(replace(item, position=orient_tuples(item.position)[0]) for item in annotation.comments),
    )
    return migrated.replace_shapes_hash(annotation.hash_shapes(annotation.objects.labels, annotation.objects.boxes))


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
