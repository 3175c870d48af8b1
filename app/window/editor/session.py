"""The state of the image being edited: its document, proposal, labels and selection."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QObject, QTimer, Signal

from ....annotation import edits
from ....annotation.dataset import ImageRecord
from ....annotation.document import AnnotationDocument
from ....annotation.edits import Selection
from ....annotation.model import Annotation, Status
from ....annotation.objects import DEFAULT_LABEL, BoolArray, FloatArray, Objects, Origin
from ....annotation.project import Project
from ..theme import get_label_hex_color

if TYPE_CHECKING:
    from ....annotation.proposal import Proposal

RECOMMENDED_EXEMPLAR_COUNT = 3

# With more decided shapes than this, an edit is painted first and matched against the candidates afterwards.
_MAX_SYNCHRONOUS_SHAPE_COUNT = 600


def get_drawn_boxes(annotation: Annotation) -> tuple[Objects, Objects]:
    """Return the exemplars that a person drew, and the negative ones."""
    objects, rejected = annotation.objects, annotation.rejected
    is_drawn = objects.is_box & (objects.origins == Origin.USER)
    return objects[np.flatnonzero(is_drawn)], rejected[np.flatnonzero(rejected.is_box)]


class EditorSession(QObject):
    image_opened = Signal()
    """`record` changed."""
    edited = Signal(bool)
    """The annotation changed and must be saved. The argument is true for a new edit, false for undo and redo."""
    boxes_changed = Signal()
    """An edit or a reload changed the exemplars."""
    changed = Signal()
    """Anything that is displayed changed."""
    selection_changed = Signal()
    message_posted = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.record: ImageRecord | None = None
        self.document = AnnotationDocument(Annotation((1, 1)))
        self.project: Project | None = None
        self.read_only_reason = ""
        self.proposal: Proposal | None = None
        """The candidates as displayed: rescored, and with the user's threshold."""
        self.proposed = Objects.create_empty()
        """The visible candidates."""
        self.selection = Selection()
        self.labels: tuple[str, ...] = (DEFAULT_LABEL,)
        self.active_label = DEFAULT_LABEL
        self._inherited_labels: tuple[str, ...] = ()
        self._added_labels: tuple[str, ...] = ()
        self._threshold: float | None = None
        self._drawn_boxes = get_drawn_boxes(self.annotation)
        self._object_sides: dict[str, float] = {}
        self._refresh_timer = QTimer(self, singleShot=True, interval=1)
        self._refresh_timer.timeout.connect(self._refresh)

    @property
    def annotation(self) -> Annotation:
        return self.document.annotation

    @property
    def is_complete(self) -> bool:
        """Whether every object is already marked, so that no proposal is needed."""
        answer = self.project.external_files_complete if self.project else None
        if self.annotation.status is Status.EXTERNAL and answer is not None:
            return answer
        return self.annotation.is_ground_truth()

    @property
    def counts(self) -> dict[str, int]:
        """Confirmed plus proposed objects per label."""
        confirmed, proposed = self.annotation.counts, self.proposed.labels
        return {label: confirmed.get(label, 0) + int((proposed == label).sum()) for label in self.labels}

    def get_color(self, label: str) -> str:
        return get_label_hex_color(self.labels.index(label) if label in self.labels else len(self.labels))

    def count_drawn_boxes(self, label: str) -> int:
        return int((self._drawn_boxes[0].labels == label).sum())

    def get_object_side(self, label: str | None = None) -> float:
        """Return the typical side in image pixels of the objects of `label`, by default the active one."""
        from ....annotation.matching import estimate_object_side

        label = self.active_label if label is None else label
        if self.proposal is not None and self.proposal.labels:
            return self.proposal.get_object_side(label)
        if label not in self._object_sides:
            objects = self.annotation.objects
            labelled = objects[objects.labels == label]
            reference = labelled if labelled.is_box.any() else objects
            self._object_sides[label] = estimate_object_side(reference, self.annotation.image_size)
        return self._object_sides[label]

    def open_document(self, record: ImageRecord | None, document: AnnotationDocument, read_only_reason: str) -> None:
        self.record, self.document, self.read_only_reason = record, document, read_only_reason
        self.proposal, self._threshold, self._object_sides = None, None, {}
        self._drawn_boxes = get_drawn_boxes(self.annotation)
        self.select(Selection())
        self.image_opened.emit()
        self._refresh()

    def set_project(self, project: Project | None) -> None:
        if project is None or self.project is None or project.directory != self.project.directory:
            self._added_labels = ()
        self.project = project
        self._refresh()

    def set_read_only_reason(self, reason: str) -> None:
        if reason != self.read_only_reason:
            self.read_only_reason = reason
            self.changed.emit()

    def set_inherited_labels(self, labels: Sequence[str]) -> None:
        """Also list `labels`, which belong to carried-over exemplars or to the model."""
        self._inherited_labels = tuple(labels)
        self._refresh_timer.start()

    def set_proposal(self, proposal: Proposal | None) -> None:
        self._assign_proposal(proposal)
        self._refresh()

    def restore_proposal(self, proposal: Proposal) -> None:
        """Replace the proposal from a slot of `edited`, after which the display is refreshed anyway."""
        self._assign_proposal(proposal)

    def _assign_proposal(self, proposal: Proposal | None) -> None:
        if proposal is not None and self._threshold not in (None, proposal.threshold):
            proposal = replace(proposal, threshold=self._threshold or 0)
        self.proposal = proposal

    def set_threshold(self, threshold: float) -> None:
        self._threshold = threshold
        self.set_proposal(self.proposal)

    def activate_label(self, label: str) -> None:
        """Use `label` for new shapes, and give it to the selection."""
        if label not in self.labels:
            is_placeholder = self.labels == (DEFAULT_LABEL,) and not any(self.counts.values())
            self._added_labels = (*(() if is_placeholder else self.labels), label)
        self.active_label = label
        if self.selection:
            self.apply_edit(edits.relabel_selection(self.annotation, self.selection, label))
        self._refresh()

    def rename_label(self, old_label: str, new_label: str) -> None:
        self._added_labels = tuple(new_label if label == old_label else label for label in self.labels)
        self.active_label, self.proposal = new_label, None
        self.apply_edit(edits.rename_label(self.annotation, old_label, new_label))
        self._refresh()

    def remove_label(self, label: str) -> None:
        self._added_labels = tuple(other for other in self._added_labels if other != label)
        self.set_proposal(None)

    def select(self, selection: Selection) -> None:
        if selection or self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def find_shapes(self, mask_points: Callable[[FloatArray], BoolArray], *, with_boxes: bool = True) -> Selection:
        """Return the shapes whose (N, 2) centers `mask_points` accepts."""
        objects, rejected = self.annotation.objects, self.annotation.rejected
        return Selection(
            np.flatnonzero(mask_points(objects.centers) & (with_boxes | ~objects.is_box)),
            self.proposed[mask_points(self.proposed.centers)],
            np.flatnonzero(mask_points(rejected.centers) & rejected.is_box & with_boxes),
        )

    def check_editable(self) -> bool:
        """Return whether edits are possible, and tell the user if not."""
        if self.read_only_reason:
            self.message_posted.emit(self.read_only_reason)
        return self.record is not None and not self.read_only_reason

    def apply_edit(self, annotation: Annotation, *, merge: bool = False) -> bool:
        """Return whether `annotation` became a new undo step, or with `merge` a part of the last one."""
        previous = self.annotation
        if edits.is_unchanged(previous, annotation) or not self.check_editable():
            return False
        is_complete = bool(self.project and self.project.external_files_complete)
        if not self.document.apply_edit(
            edits.update_status(previous, annotation, is_external_complete=is_complete), merge=merge
        ):
            return False
        self.edited.emit(True)
        self._announce_annotation()
        return True

    def undo_edit(self) -> None:
        if self.check_editable() and self.document.undo_edit():
            self.edited.emit(False)
            self._announce_annotation()

    def redo_edit(self) -> None:
        if self.check_editable() and self.document.redo_edit():
            self.edited.emit(False)
            self._announce_annotation()

    def load_annotation(self, annotation: Annotation) -> None:
        """Show a version that another writer stored, as an undo step that is not saved again."""
        if self.document.apply_edit(annotation):
            self._announce_annotation()

    def _announce_annotation(self) -> None:
        annotation = self.annotation
        self.select(Selection())
        previous_boxes, self._drawn_boxes = self._drawn_boxes, get_drawn_boxes(annotation)
        if self._drawn_boxes != previous_boxes:
            self._object_sides = {}
            self.boxes_changed.emit()
        if self.proposal and len(annotation.objects) + len(annotation.rejected) > _MAX_SYNCHRONOUS_SHAPE_COUNT:
            self._update_labels()
            self.changed.emit()
            self._refresh_timer.start()
        else:
            self._refresh()

    def update_proposed(self) -> None:
        """Make `proposed` exact now, if its update was postponed."""
        if self._refresh_timer.isActive():
            self._refresh()

    def _refresh(self) -> None:
        self._refresh_timer.stop()
        if self.proposal is not None:
            from ....annotation.proposal import mask_visible_candidates

            self.proposed = self.proposal.select_objects(mask_visible_candidates(self.annotation, self.proposal))
        elif len(self.proposed):
            self.proposed = Objects.create_empty()
        self._update_labels()
        self.changed.emit()

    def _update_labels(self) -> None:
        labels = (
            *(self.project.labels if self.project else ()),
            *self._added_labels,
            *self._inherited_labels,
            *self.annotation.counts,
            *(self.proposal.labels if self.proposal is not None else ()),
        )
        self.labels = tuple(dict.fromkeys(labels)) or (DEFAULT_LABEL,)
        if self.active_label not in self.labels:
            self.active_label = self.labels[0]
