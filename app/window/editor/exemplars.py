"""The exemplars in use: the current image's own, and the directory's, which the user can pin and remove."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from ....annotation.exemplars import Exemplar, crop_exemplars
from ....inference.count_settings import (
    CountSettings,
    has_project_file,
    pin_exemplars,
    read_count_settings,
    remove_exemplar,
    unpin_exemplar,
)
from ....inference.result import DirectoryExemplar, ImageResult
from ..tasks import BackgroundTask
from .image_loader import ImageLoader
from .session import EditorSession


class ExemplarController(QObject):
    changed = Signal()
    pins_changed = Signal()
    """The pinned or the removed exemplars changed, so counts are outdated."""

    def __init__(self, session: EditorSession, loader: ImageLoader) -> None:
        super().__init__()
        self._state = session.state
        self._session = session
        self._loader = loader
        self.own: list[Exemplar] = []
        self._pinned: tuple[Exemplar, ...] = ()
        self._removed_digests: frozenset[str] = frozenset()
        self._used: Sequence[DirectoryExemplar] = ()
        self._has_counted = False
        self._crop_task = BackgroundTask("exemplar-crops")
        self._pin_task = BackgroundTask("exemplar-pins", finishes_queued=True)
        for signal in (session.image_opened, session.boxes_changed, loader.raster_loaded):
            signal.connect(self._crop_own)

    @property
    def shared(self) -> list[DirectoryExemplar]:
        """The pinned exemplars, then those that the last count took from other images or from the model."""
        hidden_digests = self._removed_digests | {exemplar.digest for exemplar in self._pinned}
        return [
            *(DirectoryExemplar(exemplar, is_pinned=True, source=None) for exemplar in self._pinned),
            *(entry for entry in self._used if not entry.is_pinned and entry.exemplar.digest not in hidden_digests),
        ]

    def may_have_exemplars(self) -> bool:
        """Return False if a count would certainly have nothing to go by, so that the worker need not be asked."""
        state, session = self._state, self._session
        if self._has_counted or self._pinned or state.model_path or session.annotation.objects.is_box.any():
            return True
        if any(summary.total_count for record, summary in state.summaries.items() if record != session.record):
            return True
        # The count also learns from the project's images that are not listed.
        return state.opened_path != state.project.directory and has_project_file(state.project)

    def clear(self) -> None:
        self._pinned = self._used = ()
        self._removed_digests = frozenset()
        self._has_counted = False
        self.changed.emit()

    def show_result(self, result: ImageResult) -> None:
        self._used = result.exemplars
        self._has_counted = True
        self.changed.emit()

    def reload_pins(self) -> None:
        self._change_pins(lambda directory: None)

    def pin(self, exemplars: Sequence[Exemplar], *, replace_all: bool = False) -> None:
        self._change_pins(lambda directory: pin_exemplars(directory, exemplars, replace_all=replace_all))

    def unpin(self, exemplar: Exemplar) -> None:
        self._change_pins(lambda directory: unpin_exemplar(directory, exemplar))

    def remove(self, exemplar: Exemplar) -> None:
        self._change_pins(lambda directory: remove_exemplar(directory, exemplar))

    def _change_pins(self, change: Callable[[Path], object]) -> None:
        directory = self._state.path
        if directory is None:
            return

        def change_and_read() -> CountSettings:
            change(directory)
            return read_count_settings(directory)

        self._pin_task.submit(
            change_and_read,
            lambda settings: self._show_pins(settings) if directory == self._state.path else None,
            self._session.message_posted.emit,
        )

    def _show_pins(self, settings: CountSettings) -> None:
        old_pins, new_pins = (
            [(exemplar.digest, exemplar.label) for exemplar in pins] for pins in (self._pinned, settings.exemplars)
        )
        if (new_pins, settings.removed_exemplars) != (old_pins, self._removed_digests):
            self._pinned = settings.exemplars
            self._removed_digests = settings.removed_exemplars
            self.changed.emit()
            self.pins_changed.emit()

    def _crop_own(self) -> None:
        raster, (boxes, negatives, _) = self._loader.raster, self._session.count_inputs
        drawn = replace(self._session.annotation, objects=boxes, rejected=negatives)
        self._crop_task.cancel()
        if raster is None or not (len(boxes) or len(negatives)):
            self._show_own([])
        else:  # The count reports the cause of a failure.
            self._crop_task.submit(lambda: crop_exemplars(raster, drawn), self._show_own, lambda _: self._show_own([]))

    def _show_own(self, exemplars: list[Exemplar]) -> None:
        self.own = exemplars
        self.changed.emit()
