"""The choice between counting every object of the exemplars' kind and only those that look like them."""

from dataclasses import replace
from functools import partial

from PySide6.QtWidgets import QComboBox, QWidget

from ....annotation.proposal import Match
from ..directory import DirectoryState
from ..theme import create_label
from ..widgets.controls import create_button, create_combo_box
from ..widgets.layout import create_column, create_panel, create_row
from .session import EditorSession

_MATCH_TITLES = {Match.KIND: "Count every object of this kind", Match.APPEARANCE: "Count only those that look alike"}


def _choose_match(state: DirectoryState, match: Match) -> None:
    state.update_project(lambda project: replace(project, match=match))


def create_match_box(state: DirectoryState) -> QComboBox:
    """Return a box that shows and sets the match of the open directory."""
    box = create_combo_box("Match", [(title, match.value) for match, title in _MATCH_TITLES.items()])
    box.setToolTip("<p>The same boxes can mean every berry, or only the ripe ones.</p>")

    def show_match() -> None:
        box.setCurrentText(_MATCH_TITLES[state.project.match or Match.KIND])

    box.activated.connect(lambda: _choose_match(state, Match(box.currentData())))
    state.project_changed.connect(show_match)
    show_match()
    return box


class MatchPanel(QWidget):
    def __init__(self, session: EditorSession) -> None:
        super().__init__()
        self._session = session
        self.match_box = create_match_box(session.state)
        self.match_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.question_label = create_label(role="warning", is_wrapped=True)
        self.kind_button = create_button("Count them", partial(_choose_match, session.state, Match.KIND))
        self.appearance_button = create_button(
            "Leave them out", partial(_choose_match, session.state, Match.APPEARANCE)
        )
        self.question = create_panel(
            create_column(self.question_label, create_row(self.kind_button, self.appearance_button)), 0
        )
        self.setLayout(create_column(self.match_box, self.question))

    def refresh(self) -> None:
        other_count = len(self._session.other_match_points)
        self.question.setVisible(other_count > 0)
        self.question_label.setText(
            f"The {other_count:,} objects with a pink ring are of the same kind as your exemplars, but look different. "
            "Your answer applies to the whole directory."
        )
