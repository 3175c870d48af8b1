"""One-to-one matching of points, and the agreement measures built on it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .objects import FloatArray, IntArray, Objects, build_point_tree


def match_points(first: FloatArray, second: FloatArray, radius: float) -> tuple[IntArray, IntArray]:
    """Return the indices into `first` (N, 2) and `second` (M, 2) of a maximum matching within `radius`.

    Of all maximum matchings it has the least total distance.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if not len(first) or not len(second):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    pairs = build_point_tree(first).sparse_distance_matrix(build_point_tree(second), radius, output_type="ndarray")
    # Each row has a private dummy column, which costs more than any augmenting path and makes the matching full.
    # Integer costs keep the solver from cycling on ties.
    row_indices = np.arange(len(first))
    costs = np.concatenate(
        [1 + np.round(pairs["v"] * (1000 / max(radius, 1e-9))), np.full(len(first), 1001.0 * (len(first) + 1))]
    )
    indices = np.concatenate([pairs["i"], row_indices]), np.concatenate([pairs["j"], len(second) + row_indices])
    graph = csr_array((costs, indices), shape=(len(first), len(second) + len(first)))
    rows, columns = min_weight_full_bipartite_matching(graph)
    is_matched = columns < len(second)
    return rows[is_matched], columns[is_matched]


def estimate_object_side(objects: Objects, image_size: tuple[int, int]) -> float:
    """Return the mean side of the boxes, else that of the known extents, else an estimate from the points' spacing."""
    for has_size in (objects.is_box, objects.sizes[:, 0] > 0):
        sides = np.sqrt(objects[has_size].extent_sizes.prod(axis=1))
        if sides.any():
            return float(sides[sides > 0].mean())
    upper_bound = max(image_size) / 25
    if len(objects) < 2:
        return upper_bound
    spacings = np.asarray(build_point_tree(objects.centers).query(objects.centers, k=2)[0])[:, 1]
    return float(np.clip(np.median(spacings), min(4.0, upper_bound), upper_bound))


@dataclass(frozen=True)
class MatchCounts:
    """Adding two values pools them."""

    predicted_count: int = 0
    expected_count: int = 0
    matched_count: int = 0

    def __add__(self, other: MatchCounts) -> MatchCounts:
        return MatchCounts(
            self.predicted_count + other.predicted_count,
            self.expected_count + other.expected_count,
            self.matched_count + other.matched_count,
        )

    @property
    def error_count(self) -> int:
        """False positives plus false negatives."""
        return self.predicted_count + self.expected_count - 2 * self.matched_count

    @property
    def precision(self) -> float:
        return self.matched_count / self.predicted_count if self.predicted_count else 1.0

    @property
    def recall(self) -> float:
        return self.matched_count / self.expected_count if self.expected_count else 1.0

    @property
    def f1(self) -> float:
        total = self.predicted_count + self.expected_count
        return 2 * self.matched_count / total if total else 1.0


def count_matches(predicted: FloatArray, expected: FloatArray, radius: float) -> MatchCounts:
    return MatchCounts(len(predicted), len(expected), len(match_points(predicted, expected, radius)[0]))
