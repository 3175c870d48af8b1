"""Ties an exclusion, a spot check or the model's count to its picture, since a camera reuses file names."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from .errors import FileError
from .images import read_image
from .model import Annotation, Status
from .objects import Origin
from .signatures import FileSignature, compute_content_digest, compute_image_digest, get_file_signature

SUPERSEDED_KEY = "superseded"
_PICTURE_KEY = "picture"
_MIN_HASHED_SIDE = 256


def bind_to_picture(annotation: Annotation, image_path: Path) -> Annotation:
    """Return `annotation` with the digests of its image file and pixels, if it must not pass to another picture."""
    if not _needs_binding(annotation):
        return annotation.set_extension(_PICTURE_KEY, None)
    if annotation.get_extension(_PICTURE_KEY) is None:
        with suppress(FileError):
            return annotation.set_extension(_PICTURE_KEY, _compute_digests(image_path, get_file_signature(image_path)))
    return annotation


def is_bound_to_other_picture(annotation: Annotation, image_path: Path) -> bool:
    """A file whose metadata was edited is the same picture. Raises FileError."""
    digests = annotation.get_extension(_PICTURE_KEY)
    if not (isinstance(digests, list) and _needs_binding(annotation)) or compute_image_digest(image_path) in digests:
        return False
    return _compute_digests(image_path, get_file_signature(image_path))[1] not in digests


def _needs_binding(annotation: Annotation) -> bool:
    if annotation.source.get("imageData"):
        return False
    # A draft with boxes is an annotator's, who would see that its shapes do not fit, and may retouch the image.
    has_checks = bool(annotation.checked_cells or annotation.squares or annotation.answers)
    is_spot_check = annotation.status is Status.DRAFT and has_checks and not annotation.objects.is_box.any()
    has_only_model_points = (annotation.objects.origins == Origin.MODEL).all() and not len(annotation.rejected)
    is_model_count = annotation.status is Status.UNREVIEWED and bool(has_only_model_points)
    return is_spot_check or is_model_count or annotation.status is Status.EXCLUDED


@lru_cache(maxsize=64)
def _compute_digests(image_path: Path, _signature: FileSignature | None) -> list[str]:
    pixels = read_image(image_path, min_side=_MIN_HASHED_SIDE)
    return [compute_image_digest(image_path), compute_content_digest(pixels.tobytes())]
