"""The actions on the images that are selected in the gallery."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from PySide6.QtCore import QDate
from PySide6.QtWidgets import QDateEdit, QInputDialog, QMenu, QWidget

from ....annotation.checks import exclude_annotation, restore_annotation
from ....inference.survey.groups import split_by_group
from ....inference.survey.model import ImageEntry, ImageState
from ....inference.survey.settings import EXCLUSION_REASON, PickedPlant, get_copy_key
from ..theme import escape_mnemonics
from ..widgets.controls import create_button_box
from ..widgets.dialogs import Dialog, ask_text
from .session import SurveySession


class ImageMenu(QMenu):
    def __init__(self, session: SurveySession, entries: Sequence[ImageEntry], parent: QWidget) -> None:
        """`entries` must be readable images."""
        super().__init__(parent)
        assert session.survey is not None
        self._session, self._survey, self._entries = session, session.survey, entries
        self._dialog_parent = parent
        self._digests = tuple(entry.digest for entry in entries)
        move_menu = self.addMenu("Move to group")
        for group in split_by_group(self._survey.entries):
            move_menu.addAction(escape_mnemonics(group), partial(self.move_images, group))
        move_menu.addSeparator()
        move_menu.addAction(
            "New group…", partial(ask_text, parent, "New group", "Name of the group:", self.move_images)
        )
        self.addAction("Set the date of the visit…", self._ask_visit)
        if all(entry.state.is_counted for entry in entries):
            self.addAction("This plant was picked and counted…", self._ask_picked_count)
        if not all(entry.state.is_left_out for entry in entries):
            self.addAction("Leave out of the results", self.exclude_images)
        if any(entry.state.is_left_out for entry in entries):
            self.addAction("Include in the results", self.include_images)

    def move_images(self, group: str) -> None:
        moves = dict.fromkeys(self._digests, group)
        # Naming the group keeps the moved images in it when its subdirectory is renamed.
        self._session.edit_settings(
            lambda settings: self._survey.rename_groups(
                replace(settings, image_groups={**settings.image_groups, **moves}), {group: group}
            )
        )

    def set_visit(self, visit: date) -> None:
        visits = dict.fromkeys(self._digests, visit)
        self._session.edit_settings(
            lambda settings: replace(settings, image_visits={**settings.image_visits, **visits})
        )

    def set_picked_count(self, object_count: int) -> None:
        """Replace the picked plants that share an image with the selection. A count of 0 only removes them."""
        added = [PickedPlant(self._digests, object_count)] if object_count else []
        self._session.edit_settings(
            lambda settings: replace(
                settings,
                picked_plants=(
                    *(plant for plant in settings.picked_plants if set(plant.digests).isdisjoint(self._digests)),
                    *added,
                ),
            )
        )

    def exclude_images(self) -> None:
        exclude = partial(exclude_annotation, reason=EXCLUSION_REASON)
        self._session.edit_annotations(
            {entry.record: exclude for entry in self._entries if not entry.state.is_left_out}, "Leave out"
        )

    def include_images(self) -> None:
        """Including a duplicate counts it after all."""
        excluded = [entry.record for entry in self._entries if entry.state is ImageState.EXCLUDED]
        self._session.edit_annotations(dict.fromkeys(excluded, restore_annotation), "Include")
        keys = {
            get_copy_key(entry.digest, entry.name) for entry in self._entries if entry.state is ImageState.DUPLICATE
        }
        if keys:
            self._session.edit_settings(
                lambda settings: replace(
                    settings, included_duplicates=tuple(sorted({*settings.included_duplicates, *keys}))
                )
            )

    def _ask_visit(self) -> None:
        dialog = Dialog(self._dialog_parent, "Date of the visit")
        visit = self._entries[0].visit or date.today()
        date_edit = QDateEdit(QDate(visit.year, visit.month, visit.day))
        date_edit.setCalendarPopup(True)
        date_edit.setDisplayFormat("yyyy-MM-dd")
        dialog.set_rows(date_edit, create_button_box(dialog))
        dialog.accepted.connect(lambda: self.set_visit(date.fromisoformat(date_edit.date().toString("yyyy-MM-dd"))))
        dialog.open()

    def _ask_picked_count(self) -> None:
        plants = self._survey.settings.picked_plants
        current = next((plant.object_count for plant in plants if self._digests[0] in plant.digests), 0)
        question = (
            "Select all images of one plant, taken before it was picked.\n"
            "How many objects did the whole plant have? Enter 0 to remove its count."
        )
        object_count, is_accepted = QInputDialog.getInt(
            self._dialog_parent, "Picked plant", question, current, 0, 10**7
        )
        if is_accepted:
            self.set_picked_count(object_count)
