"""The counting function of the window, the command line and the Python API. Imports no torch.

A result depends only on the settings and on the directory's files, so every caller gets the same one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..annotation.cache import LruCache
from ..annotation.concurrency import map_ahead, select_thread_count
from ..annotation.dataset import ImageRecord
from ..annotation.edits import remove_unconfirmed_objects, set_predicted_sizes
from ..annotation.errors import ExemplarError, FileError, MaskCountError
from ..annotation.index import ImageSummary
from ..annotation.model import Annotation, Status, compute_json_hash
from ..annotation.objects import Box, Objects
from ..annotation.project import HINTS_MESSAGE, Completeness, Project, read_project
from ..annotation.proposal import EXEMPLAR_COUNT, Proposal, find_claimed_candidates
from ..annotation.signatures import get_file_signature
from .count_settings import CountSettings
from .directory_exemplars import DirectoryExemplars
from .directory_images import AnnotatedImage, DirectoryImages, list_labels, list_training_summaries
from .directory_model import DirectoryModel
from .exemplar_selection import select_exemplar_boxes
from .model_info import SHIPPED_MODEL_PATH, read_model_info
from .proposer import DecodedRequest, ProposalRequest, Proposer
from .proposer import NotCachedError as NotCachedError
from .reliability import describe_count_problems
from .result import DirectoryExemplar, ImageResult
from .source_image import SourceImage
from .stored_counts import is_count_output

if TYPE_CHECKING:
    from .counter import Counter

# The decoded pixels and their resized copies.
_BYTES_PER_PIXEL = 5
_BOX_FITTING_ROUND_COUNT = 3
_HINTS_NOTE = f"The model's points are added, since {HINTS_MESSAGE}."


class MissingExemplarsError(FileError, ExemplarError):
    """Neither the image nor its directory says what to count."""


@dataclass(frozen=True, eq=False)
class _Plan:
    result: ImageResult
    """Still without proposals."""
    request: ProposalRequest | None


class Pipeline:
    """Counts the images of one directory. Use it from one thread."""

    def __init__(
        self, settings: CountSettings, get_counter: Callable[[], Counter] | None, *, use_cache: bool = True
    ) -> None:
        """`get_counter` is called on a cache miss. If it is None, a miss raises NotCachedError."""
        self.settings = settings
        self._get_counter = get_counter
        self._use_cache = use_cache
        self._model_state: object = None
        self._key = ""
        self._projects: dict[Path, Project] = {}
        self._models = LruCache[tuple[object, ...], DirectoryModel](4)

    @classmethod
    def from_counter(cls, settings: CountSettings, counter: Counter) -> Pipeline:
        """Return a pipeline in which the model, seed and background words of `counter` override `settings`."""
        words = tuple(counter.background_words) or settings.background_words
        settings = replace(settings, model_path=counter.model_path, seed=counter.seed, background_words=words)
        return cls(settings, lambda: counter)

    @property
    def key(self) -> str:
        """A digest that changes whenever an image's result may change for a reason other than its own files."""
        self._ensure_loaded()
        return self._key

    @property
    def exemplars(self) -> list[DirectoryExemplar]:
        """The exemplars that an image without boxes is counted with."""
        self._ensure_loaded()
        return self._exemplars.select_exemplars(self.settings, None, None)

    @property
    def requested_labels(self) -> list[str]:
        """The labels of exemplars that were given for this run. Only they are counted in a finished image."""
        self._ensure_loaded()
        exemplars = () if self.settings.selects_exemplars else self.settings.exemplars
        return [self._images.labels.get_current_label(item.label) for item in exemplars if not item.is_negative]

    def get_project(self, record: ImageRecord | None) -> Project:
        """Return the project that is nearest to `record`, as of the last reload. Raises FileError."""
        if record is None or self.settings.directory is None:
            return Project(Path())
        if (directory := record.annotation_path.parent) not in self._projects:
            self._projects[directory] = read_project(directory, assume_finished=self.settings.assume_finished)
        return self._projects[directory]

    @property
    def keeps_stored_counts(self) -> bool:
        """Whether nobody has asked for anything but what `count` wrote: no setting is chosen and no image worked on.

        Counting again would replace the model, match and exemplars of that run by the defaults.
        """
        self._ensure_loaded()
        settings = self.settings
        has_choice = settings.exemplars or settings.model_path or settings.match or settings.background_words
        return not has_choice and not self._images.has_new_work

    def is_count_stored(self, record: ImageRecord | None, annotation: Annotation) -> bool:
        """Return whether `annotation` is a file that `count` wrote, and is taken as it is."""
        return is_count_output(annotation) and self.keeps_stored_counts and not self.get_project(record).size_ranges

    def _ensure_loaded(self) -> None:
        if not self._key:
            self.reload()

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
        self._projects = {}
        signature = get_file_signature(settings.model_path or SHIPPED_MODEL_PATH)
        model_state = settings.model_path, signature, settings.match, settings.background_words, settings.seed
        if model_state != self._model_state:
            self._proposer = Proposer(settings, self._get_counter, self._use_cache)
            self._images = DirectoryImages(self._proposer)
            self._exemplars = DirectoryExemplars(self._images, self._proposer.model_info.exemplars)
            self._model_state = model_state
        directory_state = self._images.reload(settings, unsaved or {}, records)
        pinned = [(exemplar.label, exemplar.digest) for exemplar in settings.exemplars]
        exemplar_state = pinned, sorted(settings.removed_exemplars), settings.selects_exemplars
        key = compute_json_hash([self._proposer.key, settings.match, exemplar_state, directory_state])
        if key != self._key:
            self._models.clear()
            self._exemplars.selections.clear()
        self._key = key

    def refresh(
        self, settings: CountSettings | None = None, unsaved: Mapping[ImageRecord, Annotation] | None = None
    ) -> Iterator[tuple[int, int]]:
        """Reload, then run the network on the images to learn from. Yields the completed and the total number."""
        self.reload(settings, unsaved)
        others = self._images.summaries
        summaries = list_training_summaries(others, list_labels(others, None))
        for completed_count, summary in enumerate(summaries, 1):
            self._load_training_image(summary)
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
        Raises MissingExemplarsError, and OperationCancelledError once `is_cancelled` returns true.
        """
        self._ensure_loaded()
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
            except FileError as error:
                return error

        def load_plan(plan: _Plan | FileError) -> tuple[_Plan, Proposal | DecodedRequest | None]:
            if isinstance(plan, FileError):
                raise plan
            return plan, None if plan.request is None else self._proposer.load_request(plan.request)

        def estimate_bytes(plan: _Plan | FileError) -> int:
            if isinstance(plan, FileError) or plan.request is None:
                return 0
            width, height = plan.request.annotation.image_size
            return _BYTES_PER_PIXEL * width * height

        self._ensure_loaded()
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
        self._ensure_loaded()
        return self._proposer.propose(ProposalRequest(record, annotation))

    def _load_training_image(self, summary: ImageSummary) -> AnnotatedImage | None:
        """A complete image is proposed from its own objects alone, so that its cached proposal stays valid."""
        if summary.completeness.is_complete and summary.total_count:
            return self._images.load_image(summary)
        try:
            annotation = self._images.read_annotation(summary.record)
        except FileError:
            return None
        choices = self._exemplars.select_exemplars(self.settings, summary.record, annotation)
        return self._images.load_image(summary, [choice.exemplar for choice in choices])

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
        completeness = self.get_project(record).get_completeness(annotation)
        is_final = completeness is Completeness.EXCLUDED or completeness.is_complete
        labels = tuple(self.requested_labels or self._images.labels)
        stored = ImageResult(
            record, self._images.labels.respell(annotation), is_complete=is_final, default_labels=labels
        )
        if self.is_count_stored(record, annotation):
            return _Plan(stored, None)
        annotation = remove_unconfirmed_objects(stored.annotation)
        objects = annotation.objects
        has_only_exemplars = objects.is_box.all() and 0 < len(objects) <= EXEMPLAR_COUNT * len(annotation.counts)
        may_be_complete = completeness is Completeness.HINTS and not has_only_exemplars
        result = ImageResult(record, annotation, notes=(_HINTS_NOTE,) if may_be_complete else ())
        if is_final:
            if not annotation.is_finished or all(map(annotation.covers_label, self.requested_labels)):
                result = stored
                if not include_finished:
                    return _Plan(result, None)
            annotation = replace(annotation, objects=select_exemplar_boxes(annotation))
        exemplars = self._exemplars.select_exemplars(self.settings, record, annotation)
        has_exemplars = annotation.objects.is_box.any() or not all(choice.exemplar.is_negative for choice in exemplars)
        if not has_exemplars and self._proposer.model_info.config.needs_exemplars:
            if is_final or annotation.status is Status.UNREVIEWED:
                return _Plan(stored, None)
            cause = "no exemplars: draw a rectangle around one to three objects, or pass --exemplars"
            raise MissingExemplarsError(record.image_path, cause) if record else ExemplarError(cause)
        request = ProposalRequest(record, annotation, [choice.exemplar for choice in exemplars], image)
        return _Plan(replace(result, exemplars=tuple(exemplars)), request)

    def _finish_count(self, plan: _Plan, original: Proposal) -> ImageResult:
        result = plan.result
        summaries = list_training_summaries(self._images.list_others(result.record), original.labels)

        def fit_model() -> DirectoryModel:
            images = map(self._load_training_image, summaries)
            return DirectoryModel(list(filter(None, images)), original.labels, self._proposer.model_info)

        model = self._models.get_or_compute((original.labels, *(summary.record for summary in summaries)), fit_model)
        held_out = self.get_project(result.record).filter_proposal(model.correct_proposal(original), result.annotation)
        is_match_chosen = self.settings.match is not None or model.has_complete_images
        warnings = describe_count_problems(held_out, result.annotation, is_match_chosen=is_match_chosen)
        return replace(result, original=original, held_out=replace(held_out, warnings=(*held_out.warnings, *warnings)))


def fit_boxes(pipeline: Pipeline, record: ImageRecord, annotation: Annotation) -> Annotation:
    """Return `annotation` with a predicted extent for each point that has none. The image needs no exemplar."""
    objects = annotation.objects
    rows = np.flatnonzero(objects.is_unfitted)
    if not len(rows):
        return annotation
    if not read_model_info(pipeline.settings.model_path).config.has_extents:
        raise MaskCountError("this model predicts no boxes; use one of the default preset")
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
