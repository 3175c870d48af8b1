"""Qualification tests and the distribution of images among annotators."""

import secrets
from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFileDialog, QLineEdit, QSpinBox, QWidget

from ....annotation.model import Status
from ....annotation.project import QualificationResult
from ....inference.review import qualification
from ....inference.review.assignments import distribute_images
from ..tasks import BackgroundTask
from ..theme import STATUS_COLORS, create_label, format_time
from ..widgets.controls import create_button
from ..widgets.layout import create_column, create_row
from ..widgets.table import Column, RowTable
from .actions import ReviewActions

_QUALIFICATION_HINT = (
    "The candidate annotates renamed copies of approved or finished images. The reference annotations stay in your "
    f"account. Passing takes an F1 of {qualification.MIN_F1:g} and a mean count error of at most "
    f"{qualification.MAX_RELATIVE_ERROR:.0%}."
)
_DISTRIBUTION_HINT = "Split the unassigned new and draft images evenly. To assign particular images, use the queue."


class TeamPanel(QWidget):
    test_graded = Signal(object)
    """The QualificationGrade."""

    def __init__(self, actions: ReviewActions) -> None:
        super().__init__()
        self._actions = actions
        self._state = state = actions.state
        self._task = BackgroundTask("review-qualification")
        self.candidate_field = QLineEdit(placeholderText="Candidate's login name")
        self._image_count_box = QSpinBox(minimum=1, maximum=99, suffix=" images")
        self._image_count_box.setValue(qualification.DEFAULT_IMAGE_COUNT)
        self._create_button = create_button("Create test…", self._choose_output_directory)
        self._create_button.setEnabled(False)
        self.candidate_field.textChanged.connect(lambda text: self._create_button.setEnabled(bool(text.strip())))
        self.test_label = create_label(is_wrapped=True)
        colors = {True: STATUS_COLORS[Status.FINISHED], False: STATUS_COLORS[Status.NEEDS_REWORK]}
        self.results_table = RowTable[QualificationResult](
            [
                Column("Candidate", lambda result: result.annotator),
                Column(
                    "Result",
                    lambda result: "Passed" if result.is_passed else "Failed",
                    "Passed",
                    "",
                    lambda result: colors[result.is_passed],
                ),
                Column("F1", lambda result: result.f1, "0.000", ".3f"),
                Column("Count error", lambda result: result.relative_error, "100%", ".1%"),
                Column("Graded", lambda result: f"{format_time(result.time)}, {result.reviewer}"),
            ],
            has_shortcuts=False,
        )
        self.annotators_field = QLineEdit(placeholderText="Login names, separated by commas")
        self.distribute_button = create_button("Distribute", self._distribute_images)
        self.setLayout(
            create_column(
                create_label("Qualification test", "heading"),
                create_label(_QUALIFICATION_HINT, "muted", is_wrapped=True),
                create_row(
                    self.candidate_field,
                    self._image_count_box,
                    self._create_button,
                    create_button("Grade test…", self._choose_test_directory),
                ),
                self.test_label,
                self.results_table,
                create_label("\nAssignments", "heading"),
                create_label(_DISTRIBUTION_HINT, "muted", is_wrapped=True),
                create_row(self.annotators_field, self.distribute_button),
                stretched=self.results_table,
            )
        )
        state.project_changed.connect(self._show_project)
        self._show_project()

    def create_test(self, parent_directory: Path) -> None:
        """Create the test in a new subdirectory of `parent_directory`."""
        state, candidate = self._state, self.candidate_field.text().strip()
        references = qualification.select_references(
            list(state.summaries.values()), self._image_count_box.value(), secrets.randbits(32)
        )
        name = "".join(character if character.isalnum() else "-" for character in candidate)
        directory = parent_directory / f"qualification-{name:.40}-{secrets.token_hex(2)}"
        self._task.submit(
            partial(qualification.create_qualification_test, state.project, references, candidate, directory),
            lambda _: self.test_label.setText(
                f"Ask {candidate} to annotate the {len(references)} images in {directory}"
            ),
            state.error_reported.emit,
        )

    def grade_test(self, test_directory: Path) -> None:
        def show_grade(grade: qualification.QualificationGrade) -> None:
            self._state.refresh()
            self.test_graded.emit(grade)

        grade_test = partial(qualification.grade_qualification_test, self._state.project, test_directory)
        self._task.submit(grade_test, show_grade, self._state.error_reported.emit)

    def _show_project(self) -> None:
        project = self._state.project
        self.results_table.set_rows(project.qualifications[::-1])
        if not self.annotators_field.isModified():
            has_passed = {result.annotator: result.is_passed for result in project.qualifications}
            names = {*project.assignments.values(), *filter(has_passed.get, has_passed)}
            self.annotators_field.setText(", ".join(sorted(names)))

    def _choose_output_directory(self) -> None:
        parent = str(self._state.project.directory.parent)
        if name := QFileDialog.getExistingDirectory(self, "Where to create the test, outside the dataset", parent):
            self.create_test(Path(name))

    def _choose_test_directory(self) -> None:
        parent = str(self._state.project.directory.parent)
        if name := QFileDialog.getExistingDirectory(self, "The candidate's test directory", parent):
            self.grade_test(Path(name))

    def _distribute_images(self) -> None:
        state = self._state
        names = [name for part in self.annotators_field.text().split(",") if (name := part.strip())]
        summaries = [item for item in state.summaries.values() if item.status in (Status.NEW, Status.DRAFT)]
        image_count = sum(state.get_assignee(item.record) is None for item in summaries)
        if not state.is_loaded:
            state.error_reported.emit("The directory is still being read.")
        elif not names or not image_count:
            state.error_reported.emit(
                "No new or draft image is unassigned." if names else "Enter the annotators' names."
            )
        else:
            description = f"Distributed {image_count:,} images among {len(names)} annotators"
            self._actions.change_project(description, state.project, distribute_images(state.project, summaries, names))
