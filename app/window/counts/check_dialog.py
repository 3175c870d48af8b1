"""What the spot check and the quick check share: a scope, and a survey that follows their edits."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from functools import partial

from PySide6.QtWidgets import QWidget

from ....annotation.cache import LruCache
from ....annotation.dataset import ImageRecord
from ....annotation.edits import remove_unconfirmed_objects
from ....annotation.images import Raster
from ....annotation.model import Annotation, Status
from ....annotation.proposal import Proposal, accept_candidates
from ....annotation.store import Edit
from ....inference.survey.groups import split_by_group, split_by_visit
from ....inference.survey.measuring import measure_result
from ....inference.survey.model import ImageEntry
from ....inference.survey.statistics import ALL_GROUPS_TITLE
from ...reports.messages import format_visit
from ..tasks import BackgroundTask
from ..widgets.controls import MessageLabel, create_combo_box
from ..widgets.dialogs import Dialog, get_large_size
from .session import SurveySession

type Scope = tuple[str | None, date | None]
"""A group, or None for all, and a visit."""

_CACHED_IMAGE_COUNT = 6


class CheckDialog(Dialog):
    """Each check is written at once. `survey` and the methods that use it belong to the thread of `task`."""

    def __init__(self, title: str, session: SurveySession, selection: list[ImageEntry], parent: QWidget) -> None:
        """The latest visit of `selection` is the first scope. The session must be inactive and have a survey."""
        super().__init__(parent, title, get_large_size(parent))
        assert session.survey is not None
        self.session = session
        self.survey = session.survey
        self.task = BackgroundTask("check")
        self.finished.connect(self.task.shut_down)
        self._rasters = LruCache[ImageRecord, Raster](_CACHED_IMAGE_COUNT)
        self.error_label = MessageLabel()

        self._scopes: list[Scope] = []
        for visit, entries in reversed(split_by_visit(entry for entry in self.survey.entries if entry.is_open).items()):
            groups = list(split_by_group(entries))
            self._scopes += [(group, visit) for group in (groups if len(groups) == 1 else [None, *groups])]
        titles = [f"{group or ALL_GROUPS_TITLE}, {format_visit(visit)}" for group, visit in self._scopes]
        self.scope_box = create_combo_box("Images to check", [(text, text) for text in titles])
        if visits := split_by_visit(entry for entry in selection if entry.is_open):
            visit, entries = visits.popitem()
            scope = entries[0].group if len(split_by_group(entries)) == 1 else None, visit
            self.scope_box.setCurrentIndex(self._scopes.index(scope))

    def get_scope(self) -> Scope:
        return self._scopes[self.scope_box.currentIndex()]

    def store_checks(self, checks: Mapping[ImageRecord, tuple[Proposal | None, Edit]]) -> list[ImageRecord]:
        """Write each edit, which was made on the given proposal. Returns the records that were written."""
        edits = {record: partial(_apply_check, *check) for record, check in checks.items()}
        step = self.session.edit_annotations(edits, self.windowTitle())
        self.error_label.show_text(f"Not saved: {step.errors[0]}" if step.errors else "")
        return list(step.records)

    def list_entries(self, scope: Scope) -> list[ImageEntry]:
        group, visit = scope
        return [entry for entry in self.survey.entries if entry.visit == visit and group in (None, entry.group)]

    def open_raster(self, record: ImageRecord) -> Raster:
        return self._rasters.get_or_compute(record, lambda: record.open_raster(record.read_annotation()))

    def update_result(self, record: ImageRecord) -> None:
        """Read the image's result again and put it into `survey`. The other images learn from it on closing."""
        result = self.session.read_result(record)
        measurement = measure_result(result, self.session.state.get_image_project(record))
        self.survey = replace(self.survey, measurements={**self.survey.measurements, record: measurement})


def _apply_check(proposal: Proposal | None, edit: Edit, annotation: Annotation) -> Annotation:
    """In a file that `maskcount count` wrote, the points of `proposal` replace the unchecked ones."""
    if proposal is None or annotation.status is not Status.UNREVIEWED:
        return edit(annotation)
    return accept_candidates(edit(remove_unconfirmed_objects(annotation)), proposal)
