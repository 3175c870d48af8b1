"""The editor's commands that ask the user for text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QInputDialog

from ....annotation.errors import FileError
from ....annotation.project import Project, update_project
from ....inference.review.workflow import add_comment
from ..canvas.viewport import Point
from .region_tool import replace_region
from .tools import Tool

if TYPE_CHECKING:
    from .workspace import AnnotateWorkspace


class Prompts:
    def __init__(self, workspace: AnnotateWorkspace) -> None:
        self._workspace, self._session, self._context = workspace, workspace.session, workspace.context

    def _ask_text(self, title: str, prompt: str, text: str = "") -> str:
        """Return the answer, or "" if the dialog is cancelled."""
        answer, is_accepted = QInputDialog.getText(self._workspace, title, prompt, text=text)
        return answer.strip() if is_accepted else ""

    def change_project(self, change: Callable[[Project], Project]) -> None:
        """Apply `change` to the project file; if that is not writable, to this window only."""
        if self._session.project is not None:
            try:
                self._session.set_project(update_project(self._session.project.directory, change))
            except FileError as error:
                self._context.post_message(str(error))
                self._session.set_project(change(self._session.project))

    def add_label(self) -> None:
        if name := self._ask_text("Add Label", "Name of the label:"):
            # A label that differs only in case would split one count in two.
            name = next((label for label in self._session.labels if label.casefold() == name.casefold()), name)
            self._session.activate_label(name)
            labels = self._session.labels
            self.change_project(lambda project: _set_labels(project, [*project.labels, *labels]))

    def rename_label(self, old_name: str) -> None:
        if not self._session.check_editable():
            return
        name = self._ask_text("Rename Label", "New name in this image and the following ones:", old_name)
        if name and name != old_name:
            self._session.rename_label(old_name, name)
            self._workspace.carrier.rename_label(old_name, name)
            if self._session.project and old_name in self._session.project.labels:
                self.change_project(
                    lambda project: _set_labels(project, [name if old == old_name else old for old in project.labels])
                )
            self._session.activate_label(name)

    def remove_label(self) -> None:
        """Remove the active label from the list. Other images keep their objects."""
        label = self._session.active_label
        if label in self._session.annotation.objects.label_names:
            self._session.message_posted.emit(f"Delete or relabel the objects labelled “{label}” first.")
            return
        self._session.remove_label(label)
        self._workspace.carrier.remove_label(label)
        if self._session.project and label in self._session.project.labels:
            self.change_project(lambda project: _set_labels(project, [old for old in project.labels if old != label]))

    def rename_region(self, index: int) -> None:
        region = self._session.annotation.regions[index]
        name = self._ask_text("Rename Region", "Name of the region:", region.name)
        annotation = self._session.annotation
        if name and region in annotation.regions:
            self._session.apply_edit(
                replace_region(annotation, annotation.regions.index(region), replace(region, name=name))
            )

    def add_comment(self, point: Point) -> None:
        if self._session.check_editable() and (text := self._ask_text("Add Comment", "Comment on this position:")):
            self._session.apply_edit(add_comment(self._session.annotation, point, text))
        self._workspace.canvas.set_tool(Tool.POINT)

    def edit_background_words(self) -> None:
        from .background_words_dialog import BackgroundWordsDialog

        dialog = BackgroundWordsDialog(self._context, self._session, self._workspace)
        dialog.accepted.connect(self._workspace.proposer.request_if_incomplete)
        dialog.finished.connect(dialog.deleteLater)
        dialog.open()


def _set_labels(project: Project, labels: Sequence[str]) -> Project:
    return replace(project, labels=tuple(dict.fromkeys(labels)))
