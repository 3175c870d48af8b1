"""The choice between counting every object of the exemplars' kind and only those that look like them."""

from dataclasses import replace
from functools import partial

from PySide6.QtWidgets import QComboBox, QWidget

from ....annotation.proposal import Match
from ..theme import create_label
from ..widgets.controls import create_button, create_combo_box
from ..widgets.layout import create_column, create_panel, create_row
from .session import EditorSession

_MATCH_TITLES = {Match.KIND: "Count every object of this kind", Match.APPEARANCE: "Count only those that look alike"}


class MatchPanel(QWidget):
    def __init__(self, session: EditorSession) -> None:
        super().__init__()
        self._session = session
        self.match_box = create_combo_box("Match", [(title, match.value) for match, title in _MATCH_TITLES.items()])
        self.match_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.match_box.setToolTip("<p>The same boxes can mean every berry, or only the ripe ones.</p>")
        self.match_box.activated.connect(lambda: self._choose_match(Match(self.match_box.currentData())))
        self.question_label = create_label(role="warning", is_wrapped=True)
        self.kind_button = create_button("Count them", partial(self._choose_match, Match.KIND))
        self.appearance_button = create_button("Leave them out", partial(self._choose_match, Match.APPEARANCE))
        self.question = create_panel(
            create_column(self.question_label, create_row(self.kind_button, self.appearance_button)), 0
        )
        self.setLayout(create_column(self.match_box, self.question))

    def refresh(self) -> None:
        other_count = len(self._session.other_match_points)
        self.match_box.setCurrentText(_MATCH_TITLES[self._session.project.match or Match.KIND])
        self.question.setVisible(other_count > 0)
        self.question_label.setText(
            f"The {other_count:,} objects with a pink ring are of the same kind as your exemplars, but look different. "
            "Your answer applies to the whole directory."
        )

    def _choose_match(self, match: Match) -> None:
        self._session.state.update_project(lambda project: replace(project, match=match))
