"""Which boxes serve as exemplars: within one annotation, and across a directory's finished images."""

from __future__ import annotations

import numpy as np

from ..annotation.limits import MAX_EXEMPLAR_ASPECT_RATIO, MIN_EXEMPLAR_SIDE
from ..annotation.matching import count_matches
from ..annotation.model import Annotation
from ..annotation.objects import FloatArray, Objects, build_point_tree
from ..annotation.proposal import EXEMPLAR_COUNT, Proposal, find_claimed_candidates
from .examples import Examples
from .learner import AppearanceKernel

# Objects without a candidate become exemplars once they are at least this many, and this share of their label.
_MIN_MISSED_COUNT = 3
_MIN_MISSED_SHARE = 0.12
_MAX_RANKED_EXAMPLE_COUNT = 600


def _select_typical_boxes(boxes: Objects) -> Objects:
    """Return the EXEMPLAR_COUNT usable boxes whose sides are nearest the median."""
    sizes = boxes.extent_sizes
    boxes = boxes[
        (boxes.sides >= MIN_EXEMPLAR_SIDE) & (sizes.max(axis=1) <= MAX_EXEMPLAR_ASPECT_RATIO * sizes.min(axis=1))
    ]
    if not len(boxes):
        return boxes
    deviations: FloatArray = boxes.sides - np.median(boxes.sides)
    order = np.abs(deviations).argsort(kind="stable")
    return boxes[np.sort(order[:EXEMPLAR_COUNT])]


def select_exemplar_boxes(annotation: Annotation, *, use_extents: bool = False) -> Objects:
    """Return each label's boxes. Where every object has one, only the three of most typical size are exemplars.

    With `use_extents`, a label that has no box gets the three most typical extents of its objects.
    """
    objects, parts = annotation.counted_objects, []
    for label in objects.label_names:
        has_label = objects.labels == label
        members = objects[has_label]
        if members.is_box.all():
            parts.append(_select_typical_boxes(members) if len(members) > EXEMPLAR_COUNT else members)
        elif use_extents and not members.is_box.any():
            parts.append(_select_typical_boxes(Objects.from_boxes(annotation.counted_extents[has_label], label)))
        else:
            parts.append(members[members.is_box])
    return Objects.concatenate(parts)


def select_missed_boxes(annotation: Annotation, proposal: Proposal) -> Objects:
    """Return boxes around confirmed points that have no candidate, for each label that has many such points."""
    objects = annotation.counted_objects
    is_missed = (find_claimed_candidates(proposal, objects) < 0) & ~objects.is_unsure
    parts = []
    for label in proposal.labels:
        has_label = objects.labels == label
        if (is_missed & has_label).sum() >= max(_MIN_MISSED_COUNT, _MIN_MISSED_SHARE * has_label.sum()):
            boxes = _select_typical_boxes(Objects.from_boxes(annotation.counted_extents[is_missed & has_label], label))
            parts.append(boxes[: (is_missed & has_label).sum() // 2])
    return Objects.concatenate(parts)


def measure_f1(annotation: Annotation, proposal: Proposal, ignored: Objects) -> float:
    """Return the F1 of the shown candidates against the complete `annotation`, without the `ignored` exemplars."""
    radius = max(proposal.object_sides) / 2

    def remove_ignored(points: FloatArray) -> FloatArray:
        distances: FloatArray = np.asarray(build_point_tree(ignored.centers).query(points)[0])
        remaining: FloatArray = points[distances > radius]
        return remaining

    predicted = proposal.points[proposal.scores >= proposal.threshold]
    return count_matches(remove_ignored(predicted), remove_ignored(annotation.counted_objects.centers), radius).f1


def rank_exemplars(descriptors: FloatArray, examples: Examples, label: str) -> list[int]:
    """Order exemplars with `descriptors` (K, D) so that each prefix best tells the objects of `label` from the rest.

    Each step adds the exemplar that most raises the mean similarity of the objects in `examples` to the set, less
    half that of the other candidates.
    """
    examples = examples[~examples.is_label_only].subsample(_MAX_RANKED_EXAMPLE_COUNT)
    is_object = examples.labels == label
    if not is_object.any() or not len(descriptors):
        return list(range(len(descriptors)))
    weights = examples.weights.copy()
    weights[is_object] /= weights[is_object].sum()
    weights[~is_object] /= -2 * weights[~is_object].sum()
    similarities = AppearanceKernel(examples.descriptors).compute_similarities(descriptors, examples.descriptors)
    order: list[int] = []
    coverage = np.zeros(len(examples))
    for _ in descriptors:
        # The first term favors typical exemplars, and the second favors those that cover further objects.
        gains = (similarities + np.maximum(similarities, coverage)) @ weights
        gains[order] = -np.inf
        order.append(int(gains.argmax()))
        coverage = np.maximum(coverage, similarities[order[-1]])
    return order
