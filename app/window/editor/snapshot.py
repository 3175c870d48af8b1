"""What the model contributes to the screen at one revision of a document."""

from dataclasses import dataclass, field

import numpy as np

from ....annotation.model import Annotation
from ....annotation.objects import BoolArray, FloatArray, Objects, build_point_tree
from ....annotation.proposal import Proposal, mask_visible_candidates
from ....inference.result import ImageResult


def get_count_inputs(annotation: Annotation) -> tuple[Objects, Objects, object]:
    """Return the parts of `annotation` whose change needs the worker: drawn boxes, “not this” boxes and the scale."""
    objects, rejected = annotation.objects, annotation.rejected
    return (
        objects[np.flatnonzero(objects.is_drawn_box)],
        rejected[np.flatnonzero(rejected.is_box)],
        annotation.scale_line,
    )


def is_match_warning(text: str) -> bool:
    """Return whether `text` has the pipeline's advice to choose a match, in place of which the window asks."""
    return "--match" in text


def _create_empty_points() -> FloatArray:
    return np.zeros((0, 2))


@dataclass(frozen=True, eq=False)
class Changes:
    """The (N, 2) proposed points that edits changed elsewhere."""

    added: FloatArray = field(default_factory=_create_empty_points)
    removed: FloatArray = field(default_factory=_create_empty_points)
    relabelled: FloatArray = field(default_factory=_create_empty_points)

    def __len__(self) -> int:
        return len(self.added) + len(self.removed) + len(self.relabelled)


def find_changes(annotation: Annotation, old: Proposal, new: Proposal) -> Changes:
    """Compare the points that two proposals show beside `annotation`. They need not have the same candidates."""
    before, after = (proposal.select_objects(mask_visible_candidates(annotation, proposal)) for proposal in (old, new))
    if not len(before) or not len(after):
        return Changes(after.centers, before.centers)
    radius = min(new.object_sides) / 3
    distances, nearest = map(np.asarray, build_point_tree(before.centers).query(after.centers))
    is_removed = np.asarray(build_point_tree(after.centers).query(before.centers)[0]) > radius
    is_relabelled = (distances <= radius) & (before.labels[nearest.astype(int)] != after.labels)
    return Changes(after.centers[distances > radius], before.centers[is_removed], after.centers[is_relabelled])


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Undo returns to a stored snapshot instead of computing it again."""

    proposal: Proposal
    """The candidates as displayed."""
    result: ImageResult | None = None
    """None while only a part of the image is counted."""
    inputs: object = None
    """`get_count_inputs` of the annotation that was counted."""
    is_frozen: BoolArray | None = None
    """The candidates where the user has worked, whose scores and labels no longer change."""
    baseline: Proposal | None = None
    """The proposal against which `changes` are highlighted."""
    changes: Changes = field(default_factory=Changes)
    other_match_points: FloatArray = field(default_factory=_create_empty_points)
