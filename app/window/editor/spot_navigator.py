"""Visits the spots of an image in order of uncertainty."""

from collections.abc import Callable

import numpy as np

from ....inference.uncertainty import rank_uncertain_spots
from ..canvas.viewport import Point
from .session import EditorSession


class SpotNavigator:
    def __init__(self, session: EditorSession, focus_point: Callable[[Point], object]) -> None:
        self._session = session
        self._focus_point = focus_point
        self._visited: list[tuple[float, float]] = []
        session.image_opened.connect(self._visited.clear)

    def show_next_spot(self) -> None:
        """Center the most uncertain spot that has not been visited. The ranking follows the edits."""
        session = self._session
        if session.proposal is None:
            session.message_posted.emit("Uncertain spots need a proposal. Drag a box around an object first.")
            return
        visited, radius = np.reshape(self._visited, (-1, 2)), session.get_object_side() / 2
        for x, y in rank_uncertain_spots(session.annotation, session.proposal).tolist():
            if not (np.hypot(*(visited - (x, y)).T) <= radius).any():
                self._visited.append((x, y))
                self._focus_point((x, y))
                return
        self._visited.clear()
        session.message_posted.emit("No uncertain spot is left.")
