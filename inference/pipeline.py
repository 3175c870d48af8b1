"""The counting function of the window, the command line and the Python API. Imports no torch.

A result depends only on the settings and on the directory's files, so every caller gets the same one.
"""

from __future__ import annotations

import collections
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..annotation.cache import LruCache
from ..annotation.dataset import ImageRecord, find_image_records
from ..annotation.edits import remove_unconfirmed_objects, set_predicted_sizes
from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import Exemplar
from ..annotation.index import DirectoryIndex, ImageSummary
from ..annotation.labels import LabelSet
from ..annotation.model import Annotation, compute_json_hash
from ..annotation.objects import Box, ExtentOrigin, Objects
from ..annotation.project import HINTS_MESSAGE, Completeness, Project, read_project
from ..annotation.proposal import EXEMPLAR_COUNT, Proposal, find_claimed_candidates
from ..annotation.recovery import get_recovery_directory, get_recovery_path
from ..annotation.signatures import get_file_signature
from .batch import map_ahead, select_thread_count
from .count_settings import CountSettings
from .directory_learning import DirectoryImages
from .directory_model import DirectoryModel
from .exemplar_selection import select_exemplar_boxes
from .model_info import SHIPPED_MODEL_PATH
from .proposer import DecodedRequest, ProposalRequest, Proposer
from .proposer import NotCachedError as NotCachedError
from .reliability import describe_count_problems
from .result import DirectoryExemplar, ImageResult
from .source_image import SourceImage

if TYPE_CHECKING:
    from .counter import Counter

# The decoded pixels and their resized copies.
_BYTES_PER_PIXEL = 5
_BOX_FITTING_ROUND_COUNT = 3
_HINTS_NOTE = f"The model's points are added, since {HINTS_MESSAGE}."


class MissingExemplarsError(FileError):
    """Neither the image nor its directory says what to count."""


@dataclass(frozen=True, eq=False)
class _Plan:
    result: ImageResult
    """Still without proposals."""
    request: ProposalRequest | None
    project: Project


class Pipeline:
    """Counts the images of one directory. Use it from one thread."""

    def __init__(
        self, settings: CountSettings, get_counter: Callable[[], Counter] | None, *, use_cache: bool = True
    ) -> None:
        """`get_counter` is called on a cache miss. If it is None, a miss raises NotCachedError."""
        self.settings = settings
        self._get_counter, self._use_cache = get_counter, use_cache
        self._index: DirectoryIndex | None = None
        self._model_state: object = None
        self._key = ""
        self._labels = LabelSet()
        self._models = LruCache[tuple[object, ...], DirectoryModel](4)
        self._selections = LruCache[tuple[object, ...], list[DirectoryExemplar]](64)

    @property
    def key(self) -> str:
        """A digest that changes whenever an image's result may change for a reason other than its own files."""
        if not self._key:
            self.reload()
        return self._key

    @property
    def exemplars(self) -> list[DirectoryExemplar]:
        """The exemplars that an image without boxes is counted with."""
        return self._select_exemplars(None, None)

    def reload(
        self,
        settings: CountSettings | None = None,
        unsaved: Mapping[ImageRecord, Annotation] | None = None,
        records: Sequence[ImageRecord] | None = None,
    ) -> None:
        """Read what changed in the directory. `unsaved` annotations take the place of their files.

        `records` restricts learning to those images, all of which count as complete if another tool annotated them.
        """
        self.settings = settings = settings or self.settings
        signature = get_file_signature(settings.model_path or SHIPPED_MODEL_PATH)
        model_state = settings.model_path, signature, settings.match, settings.background_words, settings.seed
        if model_state != self._model_state:
            self._proposer = Proposer(settings, self._get_counter, self._use_cache)
            self._images = DirectoryImages(self._proposer)
            self._model_state = model_state
        project_state: object = None
        if settings.directory is None:
            self._images.set_summaries([], ImageRecord.read_annotation)
        else:
            index = self._refresh_index(settings.directory, unsaved or {}, records)
            project_state = repr([index.project.size_ranges, index.project.scale_line, index.project.renamed_labels])
        key = compute_json_hash(
            [
                [
                    self._proposer.key,
                    project_state,
                    settings.match,
                    settings.selects_exemplars,
                    settings.assume_finished,
                ],
                [(exemplar.label, exemplar.digest) for exemplar in settings.exemplars],
                sorted(settings.removed_exemplars),
                [(s.image_digest, s.decisions_hash, s.completeness, list(s.counts)) for s in self._images.summaries],
            ]
        )
        if key != self._key:
            self._models.clear()
            self._selections.clear()
        self._key = key

    def _refresh_index(
        self, directory: Path, unsaved: Mapping[ImageRecord, Annotation], records: Sequence[ImageRecord] | None
    ) -> DirectoryIndex:
        assume_finished = records is not None or self.settings.assume_finished
        if records is None:
            records = _find_annotated_records(directory, self.settings, unsaved) if self.settings.use_learning else []
        index = self._index
        if index is None or (index.directory, index.assume_finished, index.records) != (
            directory,
            assume_finished,
            list(records),
        ):
            index = self._index = DirectoryIndex(directory, records, assume_finished=assume_finished)
        index.refresh()
        self._labels = labels = index.labels
        annotations = {_get_identity(record): labels.respell(annotation) for record, annotation in unsaved.items()}
        summaries = [
            summary
            if (annotation := annotations.get(_get_identity(record))) is None
            else _update_summary(summary, annotation, index.get_project(record))
            for record, summary in index.summaries.items()
        ]

        def read_annotation(record: ImageRecord) -> Annotation:
            return remove_unconfirmed_objects(annotations.get(_get_identity(record)) or index.read_annotation(record))

        self._images.set_summaries(summaries, read_annotation)
        return index

    def refresh(
        self, settings: CountSettings | None = None, unsaved: Mapping[ImageRecord, Annotation] | None = None
    ) -> Iterator[tuple[int, int]]:
        """Reload, then run the network on the images to learn from. Yields the completed and the total number."""
        self.reload(settings, unsaved)
        others = self._images.summaries
        summaries = self._images.list_training_summaries(others, self._images.list_labels(others, None))
        for completed_count, summary in enumerate(summaries, 1):
            self._images.load_image(summary, self._get_training_exemplars(summary))
            yield completed_count, len(summaries)

    def count(
        self,
        record: ImageRecord | None,
        annotation: Annotation | None = None,
        *,
        image: SourceImage | None = None,
        include_finished: bool = False,
        viewport: Box | None = None,
        on_progress: Callable[[Proposal], None] | None = None,
        is_cancelled: Callable[[], bool] | None = None,
    ) -> ImageResult:
        """Count one image. `annotation` defaults to the stored one, and `image` saves decoding the file.

        A complete or excluded image gets no proposal, unless `include_finished` asks for one to compare with.
        Raises ExemplarError if there are no exemplars, and OperationCancelledError once `is_cancelled` returns true.
        """
        _ = self.key
        self._images.is_cancelled = is_cancelled
        try:
            plan = self._plan_count(record, annotation, image, include_finished)
            if plan.request is None:
                return plan.result
            options = {"viewport": viewport, "on_progress": on_progress, "is_cancelled": is_cancelled}
            return self._finish_count(plan, self._proposer.propose(plan.request, **options))
        finally:
            self._images.is_cancelled = None

    def count_all(
        self,
        records: Iterable[ImageRecord],
        *,
        include_finished: bool = False,
        read_annotation: Callable[[ImageRecord], Annotation] = ImageRecord.read_annotation,
    ) -> Iterator[ImageResult | FileError]:
        """Yield each image's result or error, in order, while other threads decode the next images."""

        def plan_count(record: ImageRecord) -> _Plan | FileError:
            try:
                return self._plan_count(record, read_annotation(record), None, include_finished)
            except ExemplarError as error:
                return MissingExemplarsError(record.image_path, str(error))
            except FileError as error:
                return error

        def load_plan(plan: _Plan | FileError) -> tuple[_Plan, Proposal | DecodedRequest | None]:
            if isinstance(plan, FileError):
                raise plan
            return plan, plan.request and self._proposer.load_request(plan.request)

        def estimate_bytes(plan: _Plan | FileError) -> int:
            if isinstance(plan, FileError) or plan.request is None:
                return 0
            width, height = plan.request.annotation.image_size
            return _BYTES_PER_PIXEL * width * height

        _ = self.key
        for outcome in map_ahead(load_plan, map(plan_count, records), select_thread_count(), estimate_bytes):
            if isinstance(outcome, FileError):
                yield outcome
                continue
            plan, source = outcome
            try:
                yield plan.result if source is None else self._finish_count(plan, self._proposer.propose(source))
            except ExemplarError as error:
                assert plan.result.record is not None
                yield FileError(plan.result.record.annotation_path, str(error))
            except FileError as error:
                yield error

    def propose(self, record: ImageRecord, annotation: Annotation) -> Proposal:
        """Return the network's output for the boxes of `annotation` alone."""
        _ = self.key
        return self._proposer.propose(ProposalRequest(record, annotation))

    def _list_other_summaries(self, record: ImageRecord | None) -> list[ImageSummary]:
        _ = self.key
        identity = record and _get_identity(record)
        return [summary for summary in self._images.summaries if _get_identity(summary.record) != identity]

    def _select_exemplars(self, record: ImageRecord | None, annotation: Annotation | None) -> list[DirectoryExemplar]:
        """Return the pinned, selected and stored exemplars for the labels that lack boxes in `annotation`."""
        others, settings = self._list_other_summaries(record), self.settings
        labels = self._labels.extend(annotation.counts if annotation else ())
        pinned = [replace(e, label=labels.get_current_label(e.label)) for e in settings.exemplars]
        stored = self._proposer.model_info.exemplars if settings.selects_exemplars else []
        stored = [replace(e, label=labels.get_current_label(e.label)) for e in stored]
        directory_labels = self._images.list_labels(others, annotation) if settings.selects_exemplars else []
        boxes = annotation.objects[annotation.objects.is_box] if annotation else Objects.create_empty()
        selected = []
        for label in dict.fromkeys([*(e.label for e in pinned), *directory_labels, *(e.label for e in stored)]):
            if (boxes.labels == label).sum() < EXEMPLAR_COUNT:
                chosen = [DirectoryExemplar(e, is_pinned=True) for e in pinned if e.label == label]
                if label in directory_labels:
                    chosen += self._get_ranked_exemplars(others, label, len(chosen), is_missed=False)
                selected += chosen or [DirectoryExemplar(e) for e in stored if e.label == label]
            if label in directory_labels:
                selected += self._get_ranked_exemplars(others, label, 0, is_missed=True)
        return selected

    def _get_ranked_exemplars(
        self, others: Sequence[ImageSummary], label: str, pinned_count: int, *, is_missed: bool
    ) -> list[DirectoryExemplar]:
        def select_exemplars() -> list[DirectoryExemplar]:
            images = self._images
            skipped = self.settings.removed_exemplars | {exemplar.digest for exemplar in self.settings.exemplars}
            ranked = (images.iterate_missed_exemplars if is_missed else images.iterate_exemplars)(others, label)
            count = EXEMPLAR_COUNT if is_missed else max(images.get_exemplar_count(others, label) - pinned_count, 0)
            return list(islice((choice for choice in ranked if choice.exemplar.digest not in skipped), count))

        return self._selections.get_or_compute(
            (label, is_missed, *(summary.record for summary in others)), select_exemplars
        )

    def _get_training_exemplars(self, summary: ImageSummary) -> list[Exemplar]:
        """A complete image is proposed from its own objects alone, so that its cached proposal stays valid."""
        if summary.completeness.is_complete and summary.total_count:
            return []
        annotation = self._images.read_annotation(summary.record)
        return [choice.exemplar for choice in self._select_exemplars(summary.record, annotation)]

    def _plan_count(
        self,
        record: ImageRecord | None,
        annotation: Annotation | None,
        image: SourceImage | None,
        include_finished: bool,
    ) -> _Plan:
        if annotation is None:
            assert record is not None
            annotation = record.read_annotation()
        project = Project(Path())
        if record and self.settings.directory:
            project = read_project(record.annotation_path.parent, assume_finished=self.settings.assume_finished)
        annotation = self._labels.respell(remove_unconfirmed_objects(annotation))
        completeness = project.get_completeness(annotation)
        objects = annotation.objects
        has_only_exemplars = objects.is_box.all() and 0 < len(objects) <= EXEMPLAR_COUNT * len(annotation.counts)
        may_be_complete = completeness is Completeness.HINTS and not has_only_exemplars
        result = ImageResult(record, annotation, notes=(_HINTS_NOTE,) if may_be_complete else ())
        if completeness is Completeness.EXCLUDED or completeness.is_complete:
            lacks_label = completeness.is_complete and not all(
                annotation.covers_label(self._labels.get_current_label(exemplar.label))
                for exemplar in self.settings.exemplars or self._proposer.model_info.exemplars
            )
            if not lacks_label or not annotation.is_finished:
                result = replace(result, is_complete=True)
                if not include_finished:
                    return _Plan(result, None, project)
            annotation = replace(annotation, objects=select_exemplar_boxes(annotation))
        exemplars = self._select_exemplars(record, annotation)
        has_exemplars = annotation.objects.is_box.any() or not all(choice.exemplar.is_negative for choice in exemplars)
        if not has_exemplars and self._proposer.model_info.config.needs_exemplars:
            if result.is_complete:
                return _Plan(result, None, project)
            raise ExemplarError("no exemplars: draw a rectangle around one to three objects, or pass --exemplars")
        request = ProposalRequest(record, annotation, [choice.exemplar for choice in exemplars], image)
        return _Plan(replace(result, exemplars=tuple(exemplars)), request, project)

    def _finish_count(self, plan: _Plan, original: Proposal) -> ImageResult:
        result = plan.result
        summaries = self._images.list_training_summaries(self._list_other_summaries(result.record), original.labels)

        def fit_model() -> DirectoryModel:
            images = (self._images.load_image(summary, self._get_training_exemplars(summary)) for summary in summaries)
            return DirectoryModel(list(filter(None, images)), original.labels, self._proposer.model_info)

        model = self._models.get_or_compute((original.labels, *(summary.record for summary in summaries)), fit_model)
        held_out = plan.project.filter_proposal(model.correct_proposal(original), result.annotation)
        is_match_chosen = self.settings.match is not None or model.has_complete_images
        warnings = describe_count_problems(held_out, result.annotation, is_match_chosen=is_match_chosen)
        return replace(result, original=original, held_out=replace(held_out, warnings=(*held_out.warnings, *warnings)))


def fit_boxes(pipeline: Pipeline, record: ImageRecord, annotation: Annotation) -> Annotation:
    """Return `annotation` with a predicted extent for each point that has none. The image needs no exemplar."""
    objects = annotation.objects
    rows = np.flatnonzero(~objects.is_box & (objects.extent_origins == ExtentOrigin.ASSUMED))
    if not len(rows):
        return annotation
    points, drawn_boxes = objects[rows], select_exemplar_boxes(annotation)
    # Without a drawn box, the first exemplars have a guessed size, and each round's sizes give better ones.
    for _ in range(1 if set(points.label_names) <= set(drawn_boxes.label_names) else _BOX_FITTING_ROUND_COUNT):
        boxes = select_exemplar_boxes(annotation, use_extents=True)
        if not len(boxes):
            break
        proposal = pipeline.propose(record, replace(annotation, objects=boxes, rejected=Objects.create_empty()))
        sizes = np.zeros((len(rows), 2))
        for label in points.label_names:
            sizes[points.labels == label] = proposal.estimate_sizes(points.centers[points.labels == label], label)
        claimed = find_claimed_candidates(proposal, points)
        sizes[claimed >= 0] = proposal.sizes[claimed[claimed >= 0]]
        annotation = set_predicted_sizes(annotation, rows, sizes)
    return annotation


def _update_summary(summary: ImageSummary, annotation: Annotation, project: Project) -> ImageSummary:
    objects = annotation.objects
    return replace(
        summary,
        status=annotation.status,
        completeness=project.get_completeness(annotation),
        counts=annotation.counts,
        events=annotation.events,
        exemplar_counts=collections.Counter(objects.labels[objects.is_box].tolist()),
        decisions_hash=annotation.decisions_hash,
        has_decisions=bool(len(annotation.rejected) or annotation.checked_cells or annotation.squares),
    )


def _get_identity(record: ImageRecord) -> str:
    return os.path.abspath(record.image_path)  # noqa: PTH100 (a link keeps its own name)


def _find_annotated_records(
    directory: Path, settings: CountSettings, unsaved: Iterable[ImageRecord]
) -> list[ImageRecord]:
    """Images without an annotation are left out, since indexing one reads its file."""
    identities = set(map(_get_identity, unsaved))
    has_deferred_writes = any(get_recovery_directory().glob("*.json"))
    return [
        record
        for record in find_image_records(directory, recursive=settings.is_recursive)
        if os.path.lexists(record.annotation_path)
        or _get_identity(record) in identities
        or (has_deferred_writes and get_recovery_path(record.annotation_path).exists())
    ]
