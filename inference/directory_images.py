"""The annotated images of a directory that the learner, the exemplars and the calibration are derived from."""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ..annotation.cache import LruCache
from ..annotation.dataset import ImageRecord, find_image_records
from ..annotation.edits import remove_unconfirmed_objects
from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import Exemplar
from ..annotation.index import DirectoryIndex, ImageSummary
from ..annotation.labels import LabelSet
from ..annotation.model import Annotation, Status
from ..annotation.objects import Objects
from ..annotation.project import Completeness
from ..annotation.proposal import Proposal
from ..annotation.recovery import get_recovery_directory, get_recovery_path
from .count_settings import CountSettings
from .examples import Examples, collect_examples
from .exemplar_selection import measure_f1, select_exemplar_boxes, select_missed_boxes
from .proposer import NotCachedError, ProposalRequest, Proposer
from .stored_counts import is_count_output

# Exemplars come from the images that were finished first, so they stop changing and cached proposals stay valid.
MAX_SOURCE_COUNT = 8
MAX_RECENT_COUNT = 16
MAX_IMAGE_COUNT = 32
MAX_LABEL_COUNT = 8
_MIN_F1_GAIN = 0.02


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    summary: ImageSummary
    annotation: Annotation
    boxes: Objects
    """The image's own exemplars in `proposal`."""
    proposal: Proposal
    missed_boxes: Objects
    """Objects that had no candidate, and whose use as further exemplars gave a better `proposal`."""

    @cached_property
    def complete_labels(self) -> list[str]:
        is_complete = self.summary.completeness.is_complete
        return [label for label in self.proposal.labels if is_complete and self.annotation.covers_label(label)]

    @cached_property
    def examples(self) -> Examples:
        """Like exemplars, the corrections in a draft teach only labels: they would shift all scores one way."""
        examples = collect_examples(self.proposal, self.annotation, self.complete_labels)
        if examples.unbiased_share < 1:
            return replace(examples, is_label_only=examples.is_label_only | ~examples.is_unbiased)
        return examples


class DirectoryImages:
    """The annotated images of a directory. It runs the network on each only when that image is first needed."""

    def __init__(self, proposer: Proposer) -> None:
        self._proposer = proposer
        self._images = LruCache[tuple[object, ...], AnnotatedImage | FileError | ExemplarError](2 * MAX_IMAGE_COUNT)
        self._index: DirectoryIndex | None = None
        self._unsaved: dict[str, Annotation] = {}
        self.labels = LabelSet()
        self.summaries: list[ImageSummary] = []
        self.is_cancelled: Callable[[], bool] | None = None

    def reload(
        self, settings: CountSettings, unsaved: Mapping[ImageRecord, Annotation], records: Sequence[ImageRecord] | None
    ) -> list[object]:
        """Read what changed, and return JSON values that identify the state. See `Pipeline.reload`."""
        if settings.directory is None:
            self._set_summaries([])
            return []
        assume_finished = records is not None or settings.assume_finished
        if records is None:
            records = _find_annotated_records(settings, unsaved) if settings.use_learning else []
        index, scope = self._index, (settings.directory, assume_finished, list(records))
        if index is None or (index.directory, index.assume_finished, index.records) != scope:
            index = self._index = DirectoryIndex(settings.directory, records, assume_finished=assume_finished)
        index.refresh()
        self.labels = index.labels
        self._unsaved = {_get_identity(record): self.labels.respell(value) for record, value in unsaved.items()}
        summaries = []
        for record, summary in index.summaries.items():
            annotation = self._unsaved.get(_get_identity(record))
            summaries.append(summary.update(annotation, index.get_project(record)) if annotation else summary)
        self._set_summaries(summaries)
        project = index.project
        project_state = repr([project.size_ranges, project.scale_line, project.renamed_labels, assume_finished])
        return [project_state, project.external_files_complete, *map(_get_version, self.summaries)]

    def read_annotation(self, record: ImageRecord) -> Annotation:
        assert self._index is not None
        annotation = self._unsaved.get(_get_identity(record)) or self._index.read_annotation(record)
        return remove_unconfirmed_objects(annotation)

    @cached_property
    def has_new_work(self) -> bool:
        """Whether an image to learn from was drafted or finished in this directory, rather than copied by `count`."""
        for record in (summary.record for summary in self.summaries if summary.status is not Status.UNREVIEWED):
            with suppress(FileError):
                if not is_count_output(self.read_annotation(record)):
                    return True
        return False

    def list_others(self, record: ImageRecord | None) -> list[ImageSummary]:
        identity = record and _get_identity(record)
        return [summary for summary in self.summaries if _get_identity(summary.record) != identity]

    def _set_summaries(self, summaries: Sequence[ImageSummary]) -> None:
        """Keep the images with a person's work: the complete ones in the order of finishing, then the others."""

        def get_rank(summary: ImageSummary) -> tuple[bool, str]:
            times = [event.time for event in summary.events if event.status is Status.FINISHED]
            return (False, min(times, default="")) if summary.completeness.is_complete else (True, "")

        groups = collections.defaultdict(list)
        summaries = sorted(summaries, key=get_rank)
        for index, summary in enumerate(summaries):
            if summary.completeness is not Completeness.EXCLUDED and (
                summary.status is not Status.UNREVIEWED or summary.has_decisions
            ):
                for label, count in summary.counts.items() or [("", 0)]:
                    groups[label, bool(count), summary.completeness.is_complete, _has_examples(summary)].append(index)
        # No other image can be selected, so the work per counted image does not grow with the directory.
        kept: set[int] = set()
        for group in groups.values():
            kept.update(group[: MAX_IMAGE_COUNT + 1], group[-MAX_RECENT_COUNT - 1 :])
        self.summaries = [summaries[index] for index in sorted(kept)]
        vars(self).pop("has_new_work", None)

    def load_image(self, summary: ImageSummary, carried: Sequence[Exemplar] = ()) -> AnnotatedImage | None:
        """Return the image with its proposal, or None if it is unusable. Counting that image reports the cause."""

        def compute_image() -> AnnotatedImage | FileError | ExemplarError:
            try:
                return self._propose_image(summary, carried)
            except NotCachedError:
                raise
            except (ExemplarError, FileError) as error:
                return error

        key = (summary.record, *_get_version(summary), *((exemplar.label, exemplar.digest) for exemplar in carried))
        image = self._images.get_or_compute(key, compute_image)
        return image if isinstance(image, AnnotatedImage) else None

    def _propose_image(self, summary: ImageSummary, carried: Sequence[Exemplar]) -> AnnotatedImage:
        annotation = self.read_annotation(summary.record)
        is_complete = summary.completeness.is_complete

        def propose(start: Annotation) -> Proposal:
            request = ProposalRequest(summary.record, start, carried)
            return self._proposer.propose(request, is_cancelled=self.is_cancelled)

        missed = Objects.create_empty()
        if not is_complete:
            boxes = annotation.objects[annotation.objects.is_box]
            return AnnotatedImage(summary, annotation, boxes, propose(annotation), missed)
        boxes = select_exemplar_boxes(annotation, use_extents=not carried)
        start = replace(annotation, objects=boxes, rejected=Objects.create_empty())
        image = AnnotatedImage(summary, annotation, boxes, propose(start), missed)
        if not carried and len(missed := select_missed_boxes(annotation, image.proposal)):
            second = propose(replace(start, objects=boxes.append(missed)))
            if measure_f1(annotation, second, missed) > measure_f1(annotation, image.proposal, missed) + _MIN_F1_GAIN:
                return AnnotatedImage(summary, annotation, boxes, second, missed)
        return image


def list_labels(others: Sequence[ImageSummary], annotation: Annotation | None) -> list[str]:
    """Return the directory's labels to count in an image with `annotation`.

    Another tool's dataset may show a different kind of object in each image, so such a file gets only the labels
    that occur together with its own.
    """
    if annotation is not None and annotation.status is Status.EXTERNAL and annotation.counts:
        others = [summary for summary in others if not annotation.counts.keys().isdisjoint(summary.counts)]
    frequencies = collections.Counter(
        label
        for summary in others
        for label, count in summary.counts.items()
        if summary.exemplar_counts.get(label) or (count and summary.completeness.is_complete)
    )
    most_frequent = dict(frequencies.most_common(MAX_LABEL_COUNT))
    return [label for label in frequencies if label in most_frequent]


def list_sources(others: Sequence[ImageSummary], label: str) -> list[ImageSummary]:
    """Return the complete images that the exemplars of `label` are selected from."""
    sources = [summary for summary in others if summary.completeness.is_complete and summary.counts.get(label)]
    return sources[:MAX_SOURCE_COUNT]


def list_training_summaries(others: Sequence[ImageSummary], labels: Collection[str]) -> list[ImageSummary]:
    """Return the images that the learner for `labels` is trained on."""
    others = [summary for summary in others if not summary.counts or not summary.counts.keys().isdisjoint(labels)]
    complete = [summary for summary in others if summary.completeness.is_complete]
    drafts = list(filter(_has_examples, others[len(complete) :]))
    recent = complete[MAX_SOURCE_COUNT:][-MAX_RECENT_COUNT:]
    return [*complete[:MAX_SOURCE_COUNT], *recent, *drafts][:MAX_IMAGE_COUNT]


def _get_identity(record: ImageRecord) -> str:
    return os.path.abspath(record.image_path)  # noqa: PTH100 (a link keeps its own name)


def _find_annotated_records(settings: CountSettings, unsaved: Iterable[ImageRecord]) -> list[ImageRecord]:
    """Images without an annotation are left out, since indexing one reads its file."""
    assert settings.directory is not None
    identities = set(map(_get_identity, unsaved))
    has_deferred_writes = any(get_recovery_directory().glob("*.json"))
    return [
        record
        for record in find_image_records(settings.directory, recursive=settings.is_recursive)
        if os.path.lexists(record.annotation_path)
        or _get_identity(record) in identities
        or (has_deferred_writes and get_recovery_path(record.annotation_path).exists())
    ]


def _has_examples(summary: ImageSummary) -> bool:
    """Exemplars alone are not training examples."""
    return summary.has_decisions or summary.total_count > sum(summary.exemplar_counts.values())


def _get_version(summary: ImageSummary) -> tuple[object, ...]:
    return summary.image_digest, summary.decisions_hash, summary.completeness, *summary.counts
