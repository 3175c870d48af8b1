"""The exemplars of the current image, and those that it inherits from earlier images or from the model."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from PySide6.QtCore import QObject, Signal

from ....annotation.errors import ExemplarError, FileError
from ....annotation.exemplars import Exemplar, crop_exemplars
from ....annotation.model import Status
from ....inference.model_info import ModelInfo, read_model_info
from ..context import WindowContext
from .image_loader import ImageLoader
from .session import RECOMMENDED_EXEMPLAR_COUNT, EditorSession


def merge_exemplars(own: Sequence[Exemplar], inherited: Sequence[Exemplar]) -> list[Exemplar]:
    """Return `own`, and as many of `inherited` as fill each of its labels up to the recommended count."""
    counts = Counter((exemplar.label, exemplar.is_negative) for exemplar in own)
    own_keys, merged = set(counts), list(own)
    for exemplar in inherited:
        key = exemplar.label, exemplar.is_negative
        if key not in own_keys or counts[key] < RECOMMENDED_EXEMPLAR_COUNT:
            merged.append(exemplar)
            counts[key] += 1
    label_order = list(dict.fromkeys(exemplar.label for exemplar in (*inherited, *own)))
    return sorted(merged, key=lambda exemplar: label_order.index(exemplar.label))


class ExemplarCarrier(QObject):
    """Publishes the boxes that the user draws as the context's active exemplars."""

    inherited_changed = Signal()
    """The exemplars from other images, or the model, changed while the image stayed."""
    changed = Signal()

    def __init__(self, context: WindowContext, session: EditorSession, loader: ImageLoader) -> None:
        super().__init__()
        self._context, self._session, self._loader = context, session, loader
        self.own: list[Exemplar] = []
        self.model_info: ModelInfo | None = None
        self._inherited: tuple[Exemplar, ...] = ()
        self._published: tuple[Exemplar, ...] | None = None
        self._should_publish = False
        self._read_model_info()
        session.image_opened.connect(self._start_image)
        session.boxes_changed.connect(self._publish_boxes)
        loader.full_image_loaded.connect(self._crop_boxes)
        context.active_exemplars_changed.connect(self._adopt_active_exemplars)
        context.model_changed.connect(self._adopt_model)

    @property
    def carried(self) -> list[Exemplar]:
        """The inherited exemplars that apply: a label with enough boxes of its own needs no positive ones."""
        return [
            exemplar
            for exemplar in self.add_model_exemplars(self._inherited)
            if exemplar.is_negative or self._session.count_drawn_boxes(exemplar.label) < RECOMMENDED_EXEMPLAR_COUNT
        ]

    @property
    def can_propose(self) -> bool:
        return (
            bool(self._session.annotation.objects.is_box.any())
            or any(not exemplar.is_negative for exemplar in self.carried)
            or (self.model_info is not None and not self.model_info.config.needs_exemplars)
        )

    def add_model_exemplars(self, exemplars: Sequence[Exemplar]) -> list[Exemplar]:
        """Return `exemplars`, and those stored in the model for the labels that they lack."""
        labels = {exemplar.label for exemplar in exemplars if not exemplar.is_negative}
        stored = self.model_info.exemplars if self.model_info else []
        return [*exemplars, *(exemplar for exemplar in stored if exemplar.label not in labels)]

    def finish_image(self) -> None:
        """Publish the boxes now if the user leaves the image before it is fully decoded."""
        if self._should_publish and self._session.annotation.objects.is_box.any() and not self.own:
            self._loader.wait_for_full_image()

    def remove_inherited(self, exemplar: Exemplar) -> None:
        self._replace_inherited([other for other in self._inherited if other is not exemplar])

    def remove_label(self, label: str) -> None:
        self._replace_inherited([other for other in self._inherited if other.label != label])

    def rename_label(self, old_label: str, new_label: str) -> None:
        self._replace_inherited(
            [replace(other, label=new_label) if other.label == old_label else other for other in self._inherited]
        )

    def _replace_inherited(self, exemplars: Sequence[Exemplar]) -> None:
        self._set_inherited(exemplars)
        self._publish_boxes()
        self.inherited_changed.emit()

    def _set_inherited(self, exemplars: Sequence[Exemplar]) -> None:
        self._inherited = tuple(exemplars)
        model_labels = self.model_info.labels if self.model_info else ()
        self._session.set_inherited_labels([*model_labels, *(exemplar.label for exemplar in exemplars)])

    def _read_model_info(self) -> None:
        self.model_info = None
        with suppress(FileError):  # The worker reports the cause when it loads the model.
            self.model_info = read_model_info(self._context.model_path)

    def _adopt_model(self) -> None:
        self._read_model_info()
        self._set_inherited(self._inherited)
        self.inherited_changed.emit()

    def _adopt_active_exemplars(self) -> None:
        if self._context.active_exemplars != self._published:
            self._published, self._should_publish = None, False
            self._set_inherited(self._context.active_exemplars)
            self.changed.emit()
            self.inherited_changed.emit()

    def _start_image(self) -> None:
        annotation, inherited = self._session.annotation, self._context.active_exemplars
        own_labels = set(annotation.objects.label_names)
        if annotation.status is Status.EXTERNAL and own_labels and own_labels.isdisjoint(e.label for e in inherited):
            inherited = ()  # Another tool's dataset may have a different kind of object in each image.
        # Browsing does not replace exemplars that the user drew or chose.
        self._should_publish = not inherited
        self._set_inherited(inherited)
        self._crop_boxes()

    def _publish_boxes(self) -> None:
        self._should_publish = True
        self._crop_boxes()

    def _crop_boxes(self) -> None:
        self.own = []
        if self._loader.full_pixels is not None:
            with suppress(ExemplarError):  # The proposal reports the cause.
                self.own = crop_exemplars(self._loader.full_pixels, self._session.annotation)
            if self._should_publish:
                self._published = tuple(merge_exemplars(self.own, self._inherited))
                self._context.set_active_exemplars(self._published)
        self.changed.emit()
