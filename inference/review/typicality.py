"""Crops of counted objects, and how typical each is of its label. No model is needed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from ...annotation.images import Raster
from ...annotation.labels import get_label_key
from ...annotation.model import Annotation
from ...annotation.objects import FloatArray, Objects

CROP_SIDE = 80
CROP_CONTEXT = 2.0
"""A crop spans this many object sides."""
_OUTSIDE_GRAY = 40
_DESCRIPTOR_SIDE = 32
_RING_RADII = (0.15, 0.3, 0.5, 0.75)
"""In object sides."""
_BACKGROUND_COUNT = 24
_MAX_REFERENCE_COUNT = 2000
_NEIGHBOR_COUNT = 5
_BLOCK_ROW_COUNT = 2048


@dataclass(frozen=True, eq=False)
class ImageCrops:
    objects: Objects
    """The counted objects."""
    crops: NDArray[np.uint8]
    """(N, CROP_SIDE, CROP_SIDE, 3) RGB, centered on the objects."""
    descriptors: FloatArray
    """(N, D)."""
    background_descriptors: FloatArray
    """(M, D), from random positions away from all objects."""


def crop_objects(pixels: Raster, annotation: Annotation) -> ImageCrops:
    objects, sides = annotation.counted_objects, annotation.row_sides[annotation.is_counted]
    crops, descriptors = _crop_squares(pixels, objects.centers, sides)
    positions = np.zeros((0, 2))
    if len(objects):
        generator = np.random.default_rng(len(objects))
        positions = generator.uniform(0, annotation.image_size, (4 * _BACKGROUND_COUNT, 2))
        positions = positions[KDTree(objects.centers).query(positions)[0] > 0.6 * sides.mean()][:_BACKGROUND_COUNT]
    return ImageCrops(
        objects, crops, descriptors, _crop_squares(pixels, positions, np.resize(sides, len(positions)))[1]
    )


def compute_typicality(
    descriptors: FloatArray, labels: Sequence[str] | NDArray[np.object_], background_descriptors: FloatArray
) -> FloatArray:
    """Return (N,) values in [0, 1], under 0.5 for a crop that is nearer to the background or another label."""
    label_array = np.array([get_label_key(label) for label in labels], object)
    typicality = np.ones(len(descriptors))
    generator = np.random.default_rng(0)

    def sample_rows(values: FloatArray) -> FloatArray:
        return values[generator.permutation(len(values))[:_MAX_REFERENCE_COUNT]].astype(np.float32)

    for label in dict.fromkeys(label_array.tolist()):
        rows = np.flatnonzero(label_array == label)
        own = sample_rows(descriptors[rows])
        others = np.concatenate([sample_rows(background_descriptors), sample_rows(descriptors[label_array != label])])
        if len(own) < 2:
            typicality[rows] = 0.5
            continue
        scale = own.std(axis=0) + 0.01
        for start in range(0, len(rows), _BLOCK_ROW_COUNT):
            block = rows[start : start + _BLOCK_ROW_COUNT]
            queries = descriptors[block] / scale
            own_distances = _measure_neighbor_distances(queries, own / scale, skipped_count=1)
            other_distances = _measure_neighbor_distances(queries, others / scale) if len(others) else 1.0
            typicality[block] = other_distances / (own_distances + other_distances + 1e-6)
    return typicality


def _crop_squares(pixels: Raster, centers: FloatArray, sides: FloatArray) -> tuple[NDArray[np.uint8], FloatArray]:
    """Return the crops, gray outside the image, and their descriptors, for which the image is mirrored instead."""
    crops = np.full((len(centers), CROP_SIDE, CROP_SIDE, 3), _OUTSIDE_GRAY, np.uint8)
    mirrored_crops = crops.copy()
    size = np.array(pixels.shape[1::-1])
    for crop, mirrored, center, side in zip(crops, mirrored_crops, centers, sides, strict=True):
        span = int(np.clip(round(side * CROP_CONTEXT), 8, 2 * size.max()))
        start = np.round(center - span / 2).astype(int)
        (x1, y1), (x2, y2) = visible = np.clip([start, start + span], 0, size)
        (u1, v1), (u2, v2) = np.round((visible - start) * (CROP_SIDE / span)).astype(int).tolist()
        if u2 > u1 and v2 > v1:
            interpolation = cv2.INTER_AREA if span > CROP_SIDE else cv2.INTER_CUBIC
            crop[v1:v2, u1:u2] = resized = cv2.resize(
                pixels[y1:y2, x1:x2], (u2 - u1, v2 - v1), interpolation=interpolation
            )
            mirrored[:] = cv2.copyMakeBorder(resized, v1, CROP_SIDE - v2, u1, CROP_SIDE - u2, cv2.BORDER_REFLECT)
    return crops, _describe_crops(mirrored_crops)


def _describe_crops(crops: NDArray[np.uint8]) -> FloatArray:
    """Return the color and the edge strength in concentric rings, which do not depend on the object's rotation."""
    side = _DESCRIPTOR_SIDE
    if not len(crops):
        return np.zeros((0, 8 * len(_RING_RADII)), np.float16)
    reduced = np.concatenate([cv2.resize(crop, (side, side), interpolation=cv2.INTER_AREA) for crop in crops])
    colors = cv2.cvtColor(reduced, cv2.COLOR_RGB2Lab).reshape(-1, side, side, 3).astype(np.float32) / 255
    y, x = (np.mgrid[:side, :side].astype(np.float32) - (side - 1) / 2) * np.float32(CROP_CONTEXT / side)
    radii = np.hypot(x, y)
    rings = np.digitize(radii, _RING_RADII).ravel() == np.arange(len(_RING_RADII))[:, None]
    weights = (rings / rings.sum(axis=1, keepdims=True)).astype(np.float32)
    y_gradients, x_gradients = np.gradient(colors[..., 0], axis=(1, 2))
    radial, tangential = (x_gradients * x + y_gradients * y) / radii, (y_gradients * x - x_gradients * y) / radii
    flat_colors = colors.reshape(len(crops), -1, 3)
    means = weights @ flat_colors
    deviations = np.sqrt(np.maximum(weights @ flat_colors**2 - means**2, 0))
    edges = weights @ np.abs(np.stack([radial, tangential], axis=-1)).reshape(len(crops), -1, 2)
    features = np.concatenate([means, deviations, 2 * edges], axis=-1)
    return np.asarray(features.reshape(len(crops), -1), np.float16)


def _measure_neighbor_distances(queries: FloatArray, references: FloatArray, skipped_count: int = 0) -> FloatArray:
    """Return each query's mean distance to its nearest references, without the nearest `skipped_count`."""
    squares = (queries**2).sum(axis=1)[:, None] - 2 * queries @ references.T + (references**2).sum(axis=1)
    count = min(_NEIGHBOR_COUNT + skipped_count, len(references))
    nearest = np.sort(np.partition(squares, count - 1, axis=1)[:, :count], axis=1)[:, skipped_count:]
    distances: FloatArray = np.sqrt(np.maximum(nearest, 0)).mean(axis=1)
    return distances
