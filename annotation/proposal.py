"""The model's output for one image, and which of its candidates are shown beside an annotation."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .limits import MIN_EXEMPLAR_SIDE
from .matching import match_points
from .model import Annotation, Status
from .objects import (
    BoolArray,
    ExtentOrigin,
    FloatArray,
    IntArray,
    Objects,
    Origin,
    build_point_tree,
    find_central_points,
    make_boxes,
)
from .regions import mask_included_points

if TYPE_CHECKING:
    from scipy.spatial import KDTree

EXEMPLAR_COUNT = 3
"""The number of boxes per label that FSC-147 and the editor ask for."""


class Match(StrEnum):
    """Which objects the exemplars stand for."""

    KIND = "kind"
    """Every object of the exemplars' kind, such as berries at any stage of ripeness."""
    APPEARANCE = "appearance"
    """Only the objects that look like the exemplars, such as the ripe berries."""


@dataclass(frozen=True)
class Calibration:
    """Parameters of the prediction interval; see `inference.uncertainty`."""

    scale: float = 1.0
    """Conformal factor on the raw standard deviation."""
    shared_bias: float = 0.1
    """Standard deviation of the relative error that images of one kind have in common."""
    score_bias: float = 0.0
    """Standard deviation of the error in log odds that their candidates have in common."""


@dataclass(frozen=True, eq=False)
class Proposal:
    """Immutable scored candidates, including those under the threshold. Coordinates are upright image pixels.

    Each map spans the whole image, at a reduced resolution.
    """

    image_size: tuple[int, int]
    labels: tuple[str, ...]
    object_sides: tuple[float, ...]
    """The typical object side per label."""
    points: FloatArray
    """(N, 2)."""
    scores: FloatArray
    """(N,) probabilities."""
    label_indices: IntArray
    """(N,) indices into `labels`."""
    sizes: FloatArray
    """(N, 2) estimated widths and heights of the objects' boxes, which are centered on `points`."""
    descriptors: FloatArray
    """(N, D) unit appearance vectors."""
    score_samples: FloatArray
    """(N, S) scores under S draws of the Bayesian attention."""
    density_maps: FloatArray
    """(len(labels), height, width); each sums to an estimate of the label's count."""
    threshold: float = 0.5
    background_mask: FloatArray | None = None
    """(height, width) probabilities of background."""
    background_word: str = ""
    calibration: Calibration = field(default_factory=Calibration)
    warnings: tuple[str, ...] = ()
    """Sentences in plain words on why the result may be unreliable."""
    progress: float = 1.0
    """The fraction of the tiles that are decoded."""
    match: Match = Match.KIND
    """The meaning of `scores`."""
    other_match_scores: FloatArray | None = None
    """(N,) the scores under the other value of `match`. None for a model that does not distinguish the two."""
    size_maps: FloatArray | None = None
    """(len(labels), height, width, 2) the width and height of an object centered in each cell."""

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def sides(self) -> FloatArray:
        """(N,) estimated object sides."""
        return np.asarray(np.sqrt(self.sizes.prod(axis=1)))

    def estimate_sizes(self, points: FloatArray, label: str) -> FloatArray:
        """Return the widths and heights (M, 2) of objects of `label` at `points` (M, 2), which need no candidate."""
        if self.size_maps is None or label not in self.labels:
            return np.full((len(points), 2), self.get_object_side(label))
        size_map = self.size_maps[self.labels.index(label)]
        grid_size = np.array(size_map.shape[1::-1])
        columns, rows = (points / self.image_size * grid_size).astype(int).clip(0, grid_size - 1).T
        return np.asarray(size_map[rows, columns], np.float64)

    @cached_property
    def point_labels(self) -> NDArray[np.object_]:
        return np.asarray(np.array(self.labels, object)[self.label_indices], object)

    @cached_property
    def point_tree(self) -> KDTree:
        return build_point_tree(self.points)

    def get_object_side(self, label: str) -> float:
        return self.object_sides[self.labels.index(label)] if label in self.labels else max(self.object_sides)

    def select_objects(self, rows: BoolArray | IntArray) -> Objects:
        sizes = self.sizes[rows].astype(np.float64).round(2)
        return Objects.from_points(self.points[rows], self.point_labels[rows].tolist(), Origin.MODEL, sizes=sizes)


def find_claimed_candidates(proposal: Proposal, objects: Objects) -> IntArray:
    """Return, per row of `objects`, the index of the candidate that marks the same object, or -1.

    An object claims one candidate of any label within half an object side. Of several it takes the one that is
    nearest relative to its score, so a confirmed point leaves its neighbors alone and a click beside a proposed point
    does not count the object twice.
    """
    claimed = np.full(len(objects), -1)
    if not len(objects) or not len(proposal):
        return claimed
    sides = np.empty(len(objects))
    for label in objects.label_names:
        sides[objects.labels == label] = proposal.get_object_side(label)
    radii = np.where(objects.is_box, objects.sides, sides).clip(1)[:, None] / 2
    distances, indices = proposal.point_tree.query(objects.centers, k=[1, 2, 3, 4])
    neighbors: IntArray = np.asarray(indices, np.intp).clip(max=len(proposal) - 1)
    costs = np.where(distances <= radii, distances / (0.1 + proposal.scores[neighbors]), np.inf)
    is_taken = np.zeros(len(proposal), bool)
    rows = np.arange(len(objects))
    while len(rows := rows[np.isfinite(costs[rows]).any(axis=1)]):
        rows = rows[np.argsort(costs[rows].min(axis=1), kind="stable")]
        choices, winners = np.unique(neighbors[rows, costs[rows].argmin(axis=1)], return_index=True)
        claimed[rows[winners]], is_taken[choices] = choices, True
        rows = np.delete(rows, winners)
        costs[is_taken[neighbors]] = np.inf
    return claimed


def mask_open_candidates(annotation: Annotation, proposal: Proposal) -> BoolArray:
    """Return which candidates the user has not decided on, whatever their scores."""
    is_open = mask_included_points(proposal.points, annotation.regions)
    is_open &= ~annotation.mask_checked_points(proposal.points, proposal.point_labels)
    if annotation.is_finished:
        finished_labels = annotation.finished_labels or proposal.labels
        is_open &= ~np.array([label in finished_labels for label in proposal.labels])[proposal.label_indices]
    decided = Objects.concatenate([annotation.objects[annotation.objects.is_distinct], annotation.rejected])
    claimed = find_claimed_candidates(proposal, decided)
    is_open[claimed[claimed >= 0]] = False
    objects = annotation.objects[annotation.objects.is_box | annotation.objects.is_outline]
    # A point at the center of a box would not count once accepted.
    is_open[find_central_points(objects.known_extents, proposal.points)[1]] = False
    return is_open


def mask_visible_candidates(annotation: Annotation, proposal: Proposal) -> BoolArray:
    """Return which candidates are shown and counted. A threshold slider or rescoring passes a replaced proposal."""
    return mask_open_candidates(annotation, proposal) & (proposal.scores >= proposal.threshold)


def accept_candidates(annotation: Annotation, proposal: Proposal, rows: BoolArray | None = None) -> Annotation:
    """Return `annotation` with the candidates in `rows` confirmed; by default all visible ones."""
    accepted = proposal.select_objects(mask_visible_candidates(annotation, proposal) if rows is None else rows)
    return replace(annotation, objects=Objects.concatenate([annotation.objects, accepted]))


def finish_annotation(
    annotation: Annotation, proposal: Proposal | None, *, labels: Iterable[str] = (), author: str | None = None
) -> Annotation:
    """Accept the visible candidates, give each label without boxes estimated ones, and mark the image finished.

    `labels` are further labels that the user looked for, which are complete even if the image has none of them.
    """
    if proposal is not None:
        annotation, labels = accept_candidates(annotation, proposal), (*labels, *proposal.labels)
    for label in annotation.objects.label_names:
        objects = annotation.counted_objects
        if not objects.is_box[objects.labels == label].any():
            annotation = add_exemplar_boxes(annotation, label, proposal)
    return annotation.record_status(Status.FINISHED, author=author, finished_labels=labels)


def add_exemplar_boxes(annotation: Annotation, label: str, proposal: Proposal | None = None) -> Annotation:
    """Turn the most typical points of `label` into boxes until it has EXEMPLAR_COUNT. The counts do not change.

    Returns `annotation` itself if it has enough boxes or no point has room for one.
    """
    objects = annotation.objects
    has_label = (objects.labels == label) & annotation.is_counted
    missing_count = EXEMPLAR_COUNT - int(objects.is_box[has_label].sum())
    rows = np.flatnonzero(has_label & ~objects.is_box & ~objects.is_outline)
    if not len(rows) or missing_count <= 0:
        return annotation
    centers, sizes, extent_origins = objects.centers[rows], annotation.extent_sizes[rows], objects.extent_origins[rows]
    scores = np.zeros(len(rows))
    if proposal is not None and label in proposal.labels:
        is_assumed = extent_origins == ExtentOrigin.ASSUMED
        sizes[is_assumed] = proposal.get_object_side(label)
        matched, candidates = match_points(centers, proposal.points, proposal.get_object_side(label) / 2)
        scores[matched] = 1 + proposal.scores[candidates]
        matched, candidates = matched[is_assumed[matched]], candidates[is_assumed[matched]]
        sizes[matched], extent_origins[matched] = proposal.sizes[candidates], ExtentOrigin.PREDICTED
    sizes = sizes.clip(1e-6)
    sides: FloatArray = np.sqrt(sizes.prod(axis=1))
    size_deviations: FloatArray = np.abs(np.log(sides / float(np.median(sides))))
    # A box stays inside the image and must not absorb a neighboring point, which would change the count.
    margins: FloatArray = np.minimum(centers, annotation.image_size - centers)
    spacings: FloatArray = np.asarray(build_point_tree(objects.centers).query(centers, k=[2])[0])
    max_sizes: FloatArray = np.minimum(2 * margins, 3.5 * spacings)
    factors: FloatArray = (max_sizes / sizes).min(axis=1).clip(0, 1)
    extent_origins[factors < 1] = ExtentOrigin.ASSUMED
    costs: FloatArray = size_deviations - scores - 10 * factors
    chosen = np.argsort(costs, kind="stable")
    chosen = chosen[sides[chosen] * factors[chosen] >= MIN_EXEMPLAR_SIDE][:missing_count]
    if not len(chosen):
        return annotation
    boxes = make_boxes(centers[chosen], sizes[chosen] * factors[chosen, None])
    objects = objects.assign(
        rows[chosen], boxes=boxes, is_box=True, sizes=0, origins=Origin.MODEL, extent_origins=extent_origins[chosen]
    )
    return replace(annotation, objects=objects)
