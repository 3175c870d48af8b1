"""Actions on a clicked position of the displayed image, and its comments."""

from functools import partial

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog, QListWidget, QWidget

from ....annotation.edits import ObjectReference, add_point, delete_selection, set_unsure
from ....annotation.model import Comment
from ....annotation.objects import DEFAULT_LABEL
from ....annotation.store import Edit
from ....inference.review import workflow
from ....inference.review.findings import Point
from ..theme import create_label, format_time
from ..widgets.controls import create_button
from ..widgets.layout import create_column, create_panel, create_row
from .actions import ReviewActions
from .image_view import ImageView


class PositionPanel(QWidget):
    def __init__(self, actions: ReviewActions, view: ImageView) -> None:
        super().__init__()
        self._actions = actions
        self._state = actions.state
        self._view = view
        self._position: Point | None = None
        self._subject: ObjectReference | None = None
        self._comments: tuple[Comment, ...] = ()
        self._hint = create_label(role="muted", is_wrapped=True)
        self._comment_button = create_button("Comment…", self._add_comment, "C")
        self._unsure_button = create_button("Unsure", self._toggle_unsure, "Q")
        self._add_button = create_button("Add point", self._add_point, "P")
        self._delete_button = create_button("Delete", self._delete_object, "Del", "Backspace")
        self._resolve_button = create_button("Resolve", self._toggle_resolved, "V")
        self.comment_list = QListWidget()
        self.comment_list.setWordWrap(True)
        self.comment_list.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.comment_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.comment_list.itemPressed.connect(self._jump_to_comment)
        self.comment_list.currentRowChanged.connect(self._update_resolve_button)
        heading = create_row(create_label("Comments", "heading"), None, self._resolve_button)
        self._comments_panel = create_panel(create_column(heading, self.comment_list), 0)
        self.setLayout(
            create_column(
                self._hint,
                create_row(self._comment_button, self._unsure_button),
                create_row(self._add_button, self._delete_button),
                self._comments_panel,
            )
        )
        view.canvas.clicked.connect(lambda x, y: self._select_position((x, y)))
        view.annotation_changed.connect(self._show_annotation)
        self._show_annotation()

    def _show_annotation(self) -> None:
        annotation = self._view.annotation
        self._comments = annotation.comments if annotation else ()
        self.comment_list.clear()
        for number, comment in enumerate(self._comments, 1):
            state = ", resolved" if comment.is_resolved else ""
            self.comment_list.addItem(f"{number}. {comment.text}\n{comment.author}, {format_time(comment.time)}{state}")
        self.comment_list.setCurrentRow(next((i for i, item in enumerate(self._comments) if not item.is_resolved), -1))
        self._comments_panel.setVisible(bool(self._comments))
        self._update_resolve_button()
        self._select_position(self._position if annotation else None)

    def _select_position(self, position: Point | None) -> None:
        annotation = self._view.annotation
        self._position, self._subject = position if annotation else None, None
        if annotation and position and len(annotation.objects):
            distances = np.hypot(*(annotation.objects.centers - position).T)
            if distances.min() <= max(self._view.object_side / 2, 6 / self._view.canvas.viewport.scale):
                self._subject = ObjectReference.from_row(annotation.objects, int(distances.argmin()))
                self._position = self._subject.center
        self._view.focus_point = self._position
        self._view.highlight_point(self._position)
        self._comment_button.setEnabled(self._position is not None)
        self._add_button.setEnabled(self._position is not None and self._subject is None)
        for button in (self._unsure_button, self._delete_button):
            button.setEnabled(self._subject is not None)
        selection = f"Selected: {self._subject.label:.60}" if self._subject else "Selected: an unmarked position"
        self._hint.setText(selection if self._position else "Click in the image, then:")

    def _edit_annotation(self, description: str, edit: Edit) -> None:
        if record := self._view.record:
            self._actions.edit_annotations(f"{description} in {record.image_path.name}", {record: edit})

    def _add_comment(self) -> None:
        position = self._position
        text, is_accepted = QInputDialog.getText(self, "Comment", "Comment on the selected position:")
        if position and is_accepted and text.strip():
            self._edit_annotation("Added a comment", partial(workflow.add_comment, position=position, text=text))

    def _toggle_unsure(self) -> None:
        if (subject := self._subject) and self._view.annotation:
            objects = self._view.annotation.objects
            is_unsure = not objects.is_unsure[subject.find_row(objects)]
            self._edit_annotation(
                "Set an unsure flag" if is_unsure else "Cleared an unsure flag",
                lambda annotation: set_unsure(annotation, subject.select(annotation), is_unsure),
            )

    def _add_point(self) -> None:
        annotation, position = self._view.annotation, self._position
        if not (annotation and position):
            return
        labels = list(self._state.labels.extend(annotation.counts)) or [DEFAULT_LABEL]
        label, is_accepted = labels[0], True
        if len(labels) > 1:
            label, is_accepted = QInputDialog.getItem(self, "Add point", "Label:", labels, editable=False)
        if is_accepted:
            self._edit_annotation("Added a point", partial(add_point, point=position, label=label))

    def _delete_object(self) -> None:
        if subject := self._subject:
            self._select_position(None)
            self._edit_annotation(
                "Deleted an object", lambda annotation: delete_selection(annotation, subject.select(annotation))
            )

    def _jump_to_comment(self) -> None:
        if self._view.record and (comment := self._get_current_comment()):
            self._view.show_image(self._view.record, comment.position)
            self._select_position(comment.position)

    def _get_current_comment(self) -> Comment | None:
        index = self.comment_list.currentRow()
        return self._comments[index] if 0 <= index < len(self._comments) else None

    def _update_resolve_button(self) -> None:
        comment = self._get_current_comment()
        self._resolve_button.setEnabled(comment is not None)
        self._resolve_button.set_title("Reopen" if comment and comment.is_resolved else "Resolve")

    def _toggle_resolved(self) -> None:
        if comment := self._get_current_comment():
            edit = partial(workflow.set_comment_resolved, comment=comment, is_resolved=not comment.is_resolved)
            self._edit_annotation("Reopened a comment" if comment.is_resolved else "Resolved a comment", edit)
