"""The state of the image being edited: its document, proposal, labels, tool and selection."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from weakref import WeakKeyDictionary

import numpy as np
from PySide6.QtCore import QObject, Signal

from ....annotation import edits
from ....annotation.cache import LruCache
from ....annotation.dataset import ImageRecord
from ....annotation.document import AnnotationDocument
from ....annotation.edits import Selection
from ....annotation.labels import LabelSet, get_label_key
from ....annotation.model import Annotation
from ....annotation.objects import DEFAULT_LABEL, BoolArray, FloatArray, IntArray, Objects
from ....annotation.palette import get_label_hex_color
from ....annotation.project import Project
from ....annotation.proposal import Proposal, mask_open_candidates
from ..canvas.viewport import Point
from ..directory import DirectoryState
from ..tasks import WindowTimer
from .snapshot import Changes, Snapshot, get_count_inputs

LABEL_KEY_COUNT = 9
LOADING_REASON = "Reading this image's files. The storage is slow or does not respond."

# With more decided shapes than this, an edit is painted first and matched against the candidates afterwards.
_MAX_SYNCHRONOUS_SHAPE_COUNT = 600
# Undoing further back than this computes the scores again instead of restoring them.
_RETAINED_SNAPSHOT_COUNT = 200
_MIN_WEAK_SCORE = 0.03


class Tool(Enum):
    POINT = "point"
    BOX = "box"
    NEGATIVE = "negative"
    SELECT = "select"
    LASSO = "lasso"
    ERASE = "erase"
    INCLUDE = "include"
    EXCLUDE = "exclude"
    COMMENT = "comment"
    SCALE = "scale"

    @property
    def draws_regions(self) -> bool:
        return self in (Tool.INCLUDE, Tool.EXCLUDE)


@dataclass(frozen=True)
class MarkerStyle:
    shows_boxes: bool = False
    """Whether each object is shown by its extent instead of a point."""
    shows_weak_candidates: bool = False
    size_factor: float = 1.0
    colors: Mapping[str, str] = field(default_factory=dict)
    """Label key -> the color that the user chose."""


class EditorSession(QObject):
    image_opened = Signal()
    """`record` changed."""
    edited = Signal(bool)
    """The annotation changed and must be saved. The argument is true for a new edit, false for undo and redo."""
    boxes_changed = Signal()
    """`count_inputs` changed."""
    snapshot_outdated = Signal()
    """`snapshot` has not learned from the current annotation."""
    changed = Signal()
    """Anything that is displayed changed."""
    selection_changed = Signal()
    tool_changed = Signal()
    message_posted = Signal(str)

    def __init__(self, state: DirectoryState) -> None:
        super().__init__()
        self.state = state
        self.record: ImageRecord | None = None
        self.document = AnnotationDocument(Annotation((1, 1)))
        self.project = state.project
        """That of the open directory."""
        self.image_project = state.project
        """That of the image's own directory, which sets its completeness, scale and size ranges."""
        self.read_only_reason = ""
        self.snapshot: Snapshot | None = None
        self.proposal: Proposal | None = None
        """The proposal of `snapshot`, with the user's threshold."""
        self.proposed = Objects.create_empty()
        """The visible candidates."""
        self.proposed_rows: IntArray = np.zeros(0, int)
        """The row in `proposal` of each row of `proposed`."""
        self.weak_rows: IntArray = np.zeros(0, int)
        """The undecided candidates of `proposal` that are under the threshold."""
        self.style = MarkerStyle()
        self.count_inputs = get_count_inputs(self.annotation)
        self.selection = Selection()
        self.tool = Tool.POINT
        self.labels: tuple[str, ...] = (DEFAULT_LABEL,)
        self.active_label = DEFAULT_LABEL
        self._directory_labels: tuple[str, ...] = ()
        self._threshold: float | None = None
        self._snapshots: WeakKeyDictionary[AnnotationDocument, LruCache[int, Snapshot]] = WeakKeyDictionary()
        self._object_sides: dict[str, float] = {}
        self._refresh_timer = WindowTimer(self, 1, self._refresh)

    @property
    def annotation(self) -> Annotation:
        return self.document.annotation

    @property
    def is_loading(self) -> bool:
        """Whether `document` is an empty placeholder for that of `record`."""
        return self.read_only_reason == LOADING_REASON

    @property
    def is_complete(self) -> bool:
        return self.image_project.is_complete(self.annotation)

    @property
    def has_current_count(self) -> bool:
        """Whether the whole image is counted with the boxes that it has now."""
        return self.snapshot is not None and self.snapshot.inputs == self.count_inputs

    @property
    def other_match_points(self) -> FloatArray:
        """(N, 2) objects that only `Match.KIND` counts. Empty unless the user is to be asked about them."""
        if self.snapshot is None or self.project.match is not None or self.is_complete:
            return np.zeros((0, 2))
        return self.snapshot.other_match_points

    @property
    def has_corrections(self) -> bool:
        return bool(len(self.annotation.rejected)) or not self.annotation.objects.is_box.all()

    @property
    def counts(self) -> dict[str, int]:
        """Confirmed plus proposed objects per label."""
        confirmed, proposed = self.annotation.counts, self.proposed.labels
        return {label: confirmed.get(label, 0) + int((proposed == label).sum()) for label in self.labels}

    def get_color(self, label: str) -> str:
        index = self.labels.index(label) if label in self.labels else len(self.labels)
        return self.style.colors.get(get_label_key(label)) or get_label_hex_color(index)

    def count_drawn_boxes(self, label: str) -> int:
        return int((self.count_inputs[0].labels == label).sum())

    def get_object_side(self, label: str | None = None) -> float:
        """Return the typical side in image pixels of the objects of `label`, by default the active one."""
        label = self.active_label if label is None else label
        if self.proposal is not None and self.proposal.labels:
            return self.proposal.get_object_side(label)
        if label not in self._object_sides:  # The markers keep their size while points are edited.
            self._object_sides[label] = self.annotation.get_object_side(label)
        return self._object_sides[label]

    def get_extents(self, selection: Selection) -> FloatArray:
        """Return the (N, 4) boxes of the shapes in `selection`, in the order of `Selection.get_objects`."""
        annotation = self.annotation
        return np.concatenate(
            [
                annotation.extents[selection.rows] if len(selection.rows) else np.zeros((0, 4)),
                selection.proposed.known_extents,
                annotation.rejected.boxes[selection.negative_rows],
            ]
        )

    def clip_point(self, point: Point) -> Point:
        x, y = np.clip(point, 0, self.annotation.image_size).tolist()
        return x, y

    def open_document(
        self, record: ImageRecord | None, document: AnnotationDocument, project: Project, read_only_reason: str
    ) -> None:
        self.record = record
        self.document = document
        self.image_project = project
        self.read_only_reason = read_only_reason
        self.count_inputs = get_count_inputs(self.annotation)
        self._threshold = None
        self._object_sides = {}
        self._assign_snapshot(self._get_snapshots().get(document.revision))
        self.select(Selection())
        self.image_opened.emit()
        self._refresh()

    def load_projects(self) -> None:
        """The labels of the other images are listed too, unless they outnumber the number keys."""
        state = self.state
        labels = tuple(state.labels) if len(state.labels) <= LABEL_KEY_COUNT else ()
        values = state.project, state.get_image_project(None if self.is_loading else self.record), labels
        if values != (self.project, self.image_project, self._directory_labels):
            self.project, self.image_project, self._directory_labels = values
            self._refresh()

    def update_image_project(self, change: Callable[[Project], Project]) -> None:
        self.state.update_image_project(self.record, change)

    def set_read_only_reason(self, reason: str) -> None:
        if reason != self.read_only_reason:
            self.read_only_reason = reason
            self.changed.emit()

    def set_tool(self, tool: Tool) -> None:
        self.tool = tool
        self.tool_changed.emit()

    def set_style(self, style: MarkerStyle) -> None:
        self.style = style
        self.changed.emit()

    def set_snapshot(self, snapshot: Snapshot | None) -> None:
        self._assign_snapshot(snapshot)
        self._refresh()

    def forget_snapshots(self) -> None:
        """Keep undo from restoring counts that were made with other settings."""
        self._snapshots.clear()
        if self.snapshot is not None:
            self.snapshot = replace(self.snapshot, inputs=None)

    def clear_changes(self) -> bool:
        """Remove the highlights of the changed points, and return whether there were any."""
        if self.snapshot is None or not self.snapshot.changes:
            return False
        self.set_snapshot(replace(self.snapshot, baseline=None, changes=Changes()))
        return True

    def set_threshold(self, threshold: float | None) -> None:
        """None restores the model's threshold."""
        self._threshold = threshold
        if not self.clear_changes():
            self.set_snapshot(self.snapshot)

    def _get_snapshots(self) -> LruCache[int, Snapshot]:
        if self.document not in self._snapshots:
            self._snapshots[self.document] = LruCache(_RETAINED_SNAPSHOT_COUNT)
        return self._snapshots[self.document]

    def _assign_snapshot(self, snapshot: Snapshot | None) -> None:
        self.snapshot = snapshot
        self.proposal = None if snapshot is None else snapshot.proposal
        if snapshot is not None and snapshot.result is not None:
            self._get_snapshots()[self.document.revision] = snapshot
        if self.proposal is not None and self._threshold is not None:
            self.proposal = replace(self.proposal, threshold=self._threshold)

    def activate_label(self, label: str) -> None:
        """Use `label` for new shapes, and give it to the selection."""
        self.active_label = label
        if self.selection:
            self.apply_edit(edits.relabel_selection(self.annotation, self.selection, label))
            self.select(Selection())
        self.changed.emit()

    def select(self, selection: Selection) -> None:
        if selection or self.selection:
            self.selection = selection
            self.selection_changed.emit()

    def find_shapes(self, mask_points: Callable[[FloatArray], BoolArray], *, with_boxes: bool = True) -> Selection:
        """Return the shapes whose (N, 2) centers `mask_points` accepts."""
        self.update_proposed()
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
        if not self.document.apply_edit(edits.apply_edit(previous, annotation, self.image_project), merge=merge):
            return False
        self._announce_annotation(is_new_edit=True)
        return True

    def undo_edit(self) -> None:
        if self.check_editable() and self.document.undo_edit():
            self._announce_annotation(is_new_edit=False)

    def redo_edit(self) -> None:
        if self.check_editable() and self.document.redo_edit():
            self._announce_annotation(is_new_edit=False)

    def load_annotation(self, annotation: Annotation) -> None:
        """Show a version that another writer stored, as an undo step that is not saved again."""
        if self.document.apply_edit(annotation):
            self._announce_annotation(is_new_edit=None)

    def _announce_annotation(self, *, is_new_edit: bool | None) -> None:
        """`is_new_edit` is the argument of `edited`, or None if nothing is to be saved."""
        annotation, stored = self.annotation, self._get_snapshots().get(self.document.revision)
        self._assign_snapshot(stored or self.snapshot)
        previous_inputs, self.count_inputs = self.count_inputs, get_count_inputs(annotation)
        self.select(Selection())
        if is_new_edit is not None:
            self.edited.emit(is_new_edit)
        if self.count_inputs != previous_inputs:
            self._object_sides = {}
            self.boxes_changed.emit()
        if self.snapshot is not None and stored is None:
            self.snapshot_outdated.emit()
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
        proposal = self.proposal
        if proposal is not None:
            rows = np.flatnonzero(mask_open_candidates(self.annotation, proposal))
            scores = proposal.scores[rows]
            self.proposed_rows = rows[scores >= proposal.threshold]
            self.weak_rows = rows[(scores >= _MIN_WEAK_SCORE) & (scores < proposal.threshold)]
            self.proposed = proposal.select_objects(self.proposed_rows)
        elif len(self.proposed) or len(self.weak_rows):
            self.proposed = Objects.create_empty()
            self.proposed_rows = self.weak_rows = np.zeros(0, int)
        self._update_labels()
        self.changed.emit()

    def _update_labels(self) -> None:
        proposed_labels = () if self.proposal is None else self.proposal.labels
        labels = LabelSet((*self.project.labels, *self._directory_labels, *self.annotation.counts, *proposed_labels))
        self.labels = tuple(labels) or (DEFAULT_LABEL,)
        if self.active_label not in self.labels:
            self.active_label = self.labels[0]
