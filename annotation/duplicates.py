"""Exact and near duplicates: copies of one photograph that were renamed, recompressed, resized or brightened."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from .dataset import ImageRecord
from .sequences import group_items

type Fingerprint = NDArray[np.uint8]
"""A (64, 64) gray thumbnail."""

_DUPLICATE_SIMILARITY = 0.95
_MAX_RELATIVE_DIFFERENCE = 2
_MAX_GRAY_LEVEL_DIFFERENCE = 18
_THUMBNAIL_SIDE = 64
_FREQUENCY_COUNT = 32
_COARSE_FREQUENCY_COUNT = 12
_COARSE_SIMILARITY_MARGIN = 0.15
_BLOCK_ROW_COUNT = 512
_MAX_CANDIDATE_COUNT = 64
_MAX_MATCH_COUNT = 3


def compute_image_fingerprint(record: ImageRecord) -> Fingerprint:
    """Raises FileError if the image cannot be decoded."""
    pixels = record.read_pixels(min_side=2 * _THUMBNAIL_SIDE)
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(gray, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA), np.uint8)


def group_duplicates(fingerprints: Sequence[Fingerprint]) -> list[list[int]]:
    """Return the groups of two or more indices into `fingerprints` that show the same photograph, in order."""
    pairs = find_similar_pairs(fingerprints, _DUPLICATE_SIMILARITY)
    links = (pair for pair in pairs if not _differ_locally(fingerprints[pair[0]], fingerprints[pair[1]]))
    return [group for group in group_linked_indices(len(fingerprints), links) if len(group) > 1]


def find_similar_pairs(fingerprints: Sequence[Fingerprint], min_similarity: float) -> Iterator[tuple[int, int]]:
    """Yield index pairs of fingerprints whose fine detail correlates by at least `min_similarity`.

    Each fingerprint is paired with only its few best matches, which connects its group in linear time.
    """
    first_indices: dict[bytes, int] = {}
    for index, fingerprint in enumerate(fingerprints):
        if (first_index := first_indices.setdefault(fingerprint.tobytes(), index)) != index:
            yield first_index, index
    indices = list(first_indices.values())
    if len(indices) < 2:
        return
    spectra = np.array([_compute_spectrum(fingerprints[index]) for index in indices])
    coarse = _normalize_rows(spectra[:, :_COARSE_FREQUENCY_COUNT, :_COARSE_FREQUENCY_COUNT])
    fine = _normalize_rows(spectra)
    for start in range(0, len(indices), _BLOCK_ROW_COUNT):
        similarities = coarse[start : start + _BLOCK_ROW_COUNT] @ coarse[start:].T
        is_candidate = np.triu(similarities >= min_similarity - _COARSE_SIMILARITY_MARGIN, 1)
        for row in np.flatnonzero(is_candidate.any(axis=1)):
            columns = np.flatnonzero(is_candidate[row])
            columns = start + columns[np.argsort(-similarities[row, columns])[:_MAX_CANDIDATE_COUNT]]
            fine_similarities = fine[columns] @ fine[start + row]
            for rank in np.argsort(-fine_similarities)[:_MAX_MATCH_COUNT]:
                if fine_similarities[rank] >= min_similarity:
                    yield indices[start + row], indices[columns[rank]]


def group_linked_indices(index_count: int, links: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Return the connected components of the graph with the edges `links`, ordered by their first index."""
    parents = list(range(index_count))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = index = parents[parents[index]]
        return index

    for first, second in links:
        parents[find_root(second)] = find_root(first)
    return list(group_items(range(index_count), find_root).values())


def _compute_spectrum(fingerprint: Fingerprint) -> NDArray[np.float32]:
    # Amplitudes in photographs fall as 1 / frequency. Unweighted, any two fields under a sky would correlate.
    frequencies = np.arange(_FREQUENCY_COUNT, dtype=np.float32)
    spectrum = cv2.dct(fingerprint.astype(np.float32))[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    return np.asarray(spectrum * np.hypot(frequencies, frequencies[:, None]), np.float32)


def _normalize_rows(spectra: NDArray[np.float32]) -> NDArray[np.float32]:
    rows = spectra.reshape(len(spectra), -1)
    # The constant gives a featureless image a similarity near 0 to every other.
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1), np.float32)


def _differ_locally(first: Fingerprint, second: Fingerprint) -> bool:
    """Tell two photographs from a fixed camera, which share all but their objects, from two copies of one."""
    details = [np.subtract(thumbnail, cv2.blur(thumbnail, (5, 5)), dtype=np.float32) for thumbnail in (first, second)]
    contrasts = [float(detail.std()) + 1e-6 for detail in details]
    difference = float(np.abs(details[0] / contrasts[0] - details[1] / contrasts[1]).max())
    return difference > _MAX_RELATIVE_DIFFERENCE and difference * max(contrasts) > _MAX_GRAY_LEVEL_DIFFERENCE
