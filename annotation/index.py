"""The directory index: what is known of each image without the model, read once per version of its files."""

from __future__ import annotations

import hashlib
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

import numpy as np

from .concurrency import ProgressCallback, map_ahead, track_progress
from .content_cache import ContentCache
from .dataset import ImageRecord, compute_natural_sort_key, find_image_records, get_relative_name
from .duplicates import Fingerprint, compute_image_fingerprint, group_duplicates
from .errors import FileError
from .labels import LabelSet, get_label_key
from .metadata import CaptureMetadata, read_capture_metadata
from .model import Annotation, Status, StatusEvent
from .platforms import count_usable_cpus
from .project import Completeness, Project, read_project
from .recovery import get_recovery_directory, get_recovery_path, read_latest_content
from .signatures import compute_content_digest, compute_image_digest, get_file_signature

_BATCH_SIZE = 256
_PICTURE_BATCH_SIZE = 32
_THREAD_COUNT = min(count_usable_cpus(), 8)


@dataclass(frozen=True)
class _ContentSummary:
    image_digest: str
    """It is the same for every copy of the image file."""
    content_key: str
    """It changes when the image or the annotation does, and not when they are renamed or copied."""
    image_size: tuple[int, int]
    status: Status
    completeness: Completeness
    counts: Mapping[str, int]
    """Label -> confirmed objects."""
    finished_labels: tuple[str, ...]
    events: tuple[StatusEvent, ...]
    exemplar_counts: Mapping[str, int]
    """Label -> boxes."""
    decisions_hash: str
    has_decisions: bool
    """The annotation has a rejection, a checked cell, a square or an answer."""
    open_question_count: int
    """Unresolved comments plus unsure flags."""
    box_pixel_ratio: float | None
    """The mean box area over the image area; None without boxes."""


@dataclass(frozen=True)
class ImageSummary(_ContentSummary):
    record: ImageRecord
    name: str
    """The path relative to the index's directory, with forward slashes."""

    @property
    def total_count(self) -> int:
        return sum(self.counts.values())

    def update(self, annotation: Annotation, project: Project) -> ImageSummary:
        """Return the summary of an `annotation` of the same image that is not saved yet."""
        content = _summarize_annotation(annotation, project, self.image_digest, annotation.decisions_hash)
        return replace(self, **vars(content))

    def map_labels(self, get_new_label: Callable[[str], str]) -> ImageSummary:
        if all(get_new_label(label) == label for label in self.counts):
            return self
        return replace(
            self,
            counts={get_new_label(label): count for label, count in self.counts.items()},
            finished_labels=tuple(map(get_new_label, self.finished_labels)),
            exemplar_counts={get_new_label(label): count for label, count in self.exemplar_counts.items()},
        )


@dataclass(frozen=True, eq=False)
class Picture:
    fingerprint: Fingerprint
    capture: CaptureMetadata


class DirectoryIndex:
    """Any thread may refresh it. Each attribute is replaced as a whole and never mutated, so reading needs no lock."""

    def __init__(
        self, directory: Path, records: Sequence[ImageRecord] | None = None, *, assume_finished: bool = False
    ) -> None:
        """List the images under `directory`, unless `records` fixes them. Raises FileError."""
        self.directory = directory
        self.assume_finished = assume_finished
        self.project = read_project(directory, assume_finished=assume_finished)
        self.labels = LabelSet(self.project.labels, self.project.renamed_labels)
        """The project's labels, then the annotations' others in natural order, each in its most frequent spelling."""
        self.summaries: dict[ImageRecord, ImageSummary] = {}
        self.failures: dict[ImageRecord, FileError] = {}
        """A record that has been refreshed is in either `summaries` or `failures`."""
        self._has_fixed_records = records is not None
        self.records = find_image_records(directory) if records is None else list(records)
        self._is_listing_used = False
        self._entries: dict[ImageRecord, tuple[str, ImageSummary | FileError]] = {}
        self._projects: dict[Path, Project] = {}
        self._pictures: dict[str, Picture] = {}
        self._decoding_failures: dict[str, str] = {}
        self._mutex = threading.RLock()

    def get_name(self, record: ImageRecord) -> str:
        """An image outside `directory` is named after its annotation file, as in the output of `maskcount count`."""
        name = get_relative_name(record.image_path, self.directory)
        if not Path(name).is_absolute():
            return name
        suffix = record.image_path.suffix
        return get_relative_name(record.annotation_path.with_suffix(""), self.directory).removesuffix(suffix) + suffix

    def get_project(self, record: ImageRecord) -> Project:
        """Return the project that is nearest to `record`, as of the last refresh. A subdirectory may have its own."""
        directory, projects = record.annotation_path.parent, self._projects
        if directory not in projects:
            projects[directory] = read_project(directory, assume_finished=self.assume_finished)
        return projects[directory]

    def read_annotation(self, record: ImageRecord) -> Annotation:
        """Return the annotation with the directory's spellings and the project's view of its status."""
        annotation = self.labels.respell(record.read_annotation())
        return self.get_project(record).resolve_status(annotation) if annotation.is_finished else annotation

    def refresh(
        self,
        records: Iterable[ImageRecord] | None = None,
        on_progress: ProgressCallback | None = None,
        on_decoded: Callable[[ImageRecord, Annotation], object] | None = None,
    ) -> None:
        """Read the project and what changed of `records`; by default, list the directory again and take all.

        `on_decoded` receives each annotation whose summary was not cached, without its `image_scale`, so that the
        caller need not decode it again.
        """
        if records is None and self._is_listing_used and not self._has_fixed_records:
            self.records = find_image_records(self.directory)
        self._is_listing_used = True
        old_project = self.project
        self.project = read_project(self.directory, assume_finished=self.assume_finished)
        selected = self.records if records is None else list(records)
        self._projects = {}
        try:
            for batch in _batch_with_progress(selected, on_progress):
                with self._mutex:
                    self._read_batch(batch, on_decoded)
        finally:
            self._publish(None if records is None or self.project != old_project else selected)

    def load_pictures(
        self, records: Iterable[ImageRecord] | None = None, on_progress: ProgressCallback | None = None
    ) -> dict[ImageRecord, Picture]:
        """Return the pictures of the refreshed `records`. An image that cannot be decoded moves to `failures`."""
        summaries = self.summaries
        selected = [summaries[record] for record in (summaries if records is None else records) if record in summaries]
        missing = {summary.image_digest: summary for summary in selected if summary.image_digest not in self._pictures}
        for digest, value in _load_values(ContentCache("pictures-2", Picture), _read_picture, missing, on_progress):
            if isinstance(value, FileError):
                self._decoding_failures[digest] = value.cause
            else:
                self._pictures[digest] = value
        if missing:
            self._publish()
        pictures = ((summary.record, self._pictures.get(summary.image_digest)) for summary in selected)
        return {record: picture for record, picture in pictures if picture}

    def find_duplicates(self, on_progress: ProgressCallback | None = None) -> dict[ImageRecord, ImageRecord]:
        """Return duplicate -> original for images with identical pixels, unless they are annotated for other labels.

        Excluded images take no part. The original is the most complete one, and then the one with the shortest name.
        """
        summaries = self.summaries
        included = (record for record, summary in summaries.items() if summary.status is not Status.EXCLUDED)
        pictures = self.load_pictures(included, on_progress)
        records = list(pictures)
        similar_groups = group_duplicates([picture.fingerprint for picture in pictures.values()])
        candidates = [summaries[records[index]] for group in similar_groups for index in group]
        by_digest = {summary.image_digest: summary for summary in candidates}
        digest_cache = ContentCache("pixel-digests-1", str)
        pixel_digests = dict(_load_values(digest_cache, _compute_pixel_digest, by_digest, on_progress))
        originals: defaultdict[object, list[ImageSummary]] = defaultdict(list)
        duplicates = {}
        for summary in sorted(candidates, key=_get_originality_rank):
            kept = originals[pixel_digests[summary.image_digest]]
            original = next((other for other in kept if _share_labels(other, summary)), None)
            if original:
                duplicates[summary.record] = original.record
            else:
                kept.append(summary)
        return duplicates

    def _read_batch(self, records: Sequence[ImageRecord], on_decoded: Callable[..., object] | None) -> None:
        has_deferred_writes = any(get_recovery_directory().glob("*.json"))
        stale: dict[ImageRecord, tuple[str, Project]] = {}
        for record in records:
            try:
                project = self.get_project(record)
            except FileError as error:
                self._entries[record] = "", error
                continue
            signatures = [get_file_signature(record.image_path), get_file_signature(record.annotation_path)]
            if has_deferred_writes and (signature := get_file_signature(get_recovery_path(record.annotation_path))):
                signatures.append(signature)
            state = signatures, project.external_files_complete, project.review_round_count, record.image_path.name
            key = compute_content_digest(ascii(state).encode())
            if self._entries.get(record, ("",))[0] != key:
                stale[record] = key, project
        summary_cache = ContentCache("summaries-1", _ContentSummary)
        cached, computed = summary_cache.read(key for key, _ in stale.values()), {}
        for record, (key, project) in stale.items():
            try:
                if (content := cached.get(key)) is None:
                    content = computed[key] = _summarize_image(record, project, on_decoded)
                self._entries[record] = key, ImageSummary(**vars(content), record=record, name=self.get_name(record))
            except FileError as error:
                # A failure is read again each time: its cause, such as a permission, can end without a file change.
                self._entries[record] = "", error
        summary_cache.write(computed)

    def _publish_edits(self, records: Sequence[ImageRecord]) -> bool:
        """Do the work of `_publish` without visiting other records, or return False if a label or failure changed."""
        edited = {}
        for record in records:
            old, new = self.summaries.get(record), self._entries.get(record, ("", None))[1]
            if not (old and isinstance(new, ImageSummary) and old.counts.keys() == new.counts.keys()):
                return False
            if new != old:
                edited[record] = new
        if edited:
            self.summaries = self.summaries | edited
        return True

    def _publish(self, records: Sequence[ImageRecord] | None = None) -> None:
        """Replace `labels`, `summaries` and `failures`. `records` are the only ones that were read, if given."""
        with self._mutex:
            if records is not None and self._publish_edits(records):
                return
            summaries, failures = {}, {}
            for record in self.records:
                value = self._entries.get(record, ("", None))[1]
                if isinstance(value, ImageSummary) and value.image_digest in self._decoding_failures:
                    value = FileError(record.image_path, self._decoding_failures[value.image_digest])
                if isinstance(value, FileError):
                    previous = self.failures.get(record)
                    failures[record] = previous if previous and previous.args == value.args else value
                elif value:
                    summaries[record] = value
            frequencies = Counter(label for summary in summaries.values() for label in summary.counts)
            spellings = LabelSet(sorted(sorted(frequencies, reverse=True), key=frequencies.__getitem__, reverse=True))
            names = [*self.project.labels, *sorted(spellings, key=compute_natural_sort_key)]
            labels = LabelSet(names, self.project.renamed_labels)
            if any(labels.get_spelling(label) != label for label in frequencies):
                summaries = {record: labels.respell(summary) for record, summary in summaries.items()}
            self.labels, self.summaries, self.failures = labels, summaries, failures


def _batch_with_progress[T](items: Sequence[T], on_progress: ProgressCallback | None) -> Iterator[Sequence[T]]:
    for batch_index, batch in enumerate(batched(items, _BATCH_SIZE)):
        yield batch
        if on_progress:
            on_progress(batch_index * _BATCH_SIZE + len(batch), len(items))


def _summarize_image(
    record: ImageRecord, project: Project, on_decoded: Callable[..., object] | None
) -> _ContentSummary:
    content = read_latest_content(record.annotation_path)
    annotation = record.decode_annotation(content, with_scale=False)
    embedded_image = record.get_image_source(annotation)[1]
    image_digest = compute_content_digest(embedded_image) or compute_image_digest(record.image_path)
    if on_decoded:
        on_decoded(record, annotation)
    return _summarize_annotation(annotation, project, image_digest, compute_content_digest(content))


def _summarize_annotation(annotation: Annotation, project: Project, image_digest: str, digest: str) -> _ContentSummary:
    objects = annotation.objects
    box_areas = objects.sides[objects.is_box] ** 2
    return _ContentSummary(
        image_digest=image_digest,
        content_key=image_digest + digest,
        image_size=annotation.image_size,
        status=project.get_status(annotation),
        completeness=project.get_completeness(annotation),
        counts=annotation.counts,
        finished_labels=annotation.finished_labels,
        events=annotation.events,
        exemplar_counts=dict(Counter(objects.labels[objects.is_box].tolist())),
        decisions_hash=annotation.decisions_hash,
        has_decisions=bool(
            len(annotation.rejected) or annotation.checked_cells or annotation.squares or annotation.answers
        ),
        open_question_count=int(objects.is_unsure.sum()) + sum(not item.is_resolved for item in annotation.comments),
        box_pixel_ratio=float(box_areas.mean() / np.prod(annotation.image_size)) if len(box_areas) else None,
    )


def _load_values[T](
    value_cache: ContentCache[T],
    compute_value: Callable[[ImageRecord], T],
    summaries: Mapping[str, ImageSummary],
    on_progress: ProgressCallback | None,
) -> Iterator[tuple[str, T | FileError]]:
    """Yield each image digest of `summaries` with its cached or computed value, or with a FileError."""
    cached = value_cache.read(summaries)
    yield from cached.items()
    missing_digests = [digest for digest in summaries if digest not in cached]
    values = map_ahead(lambda digest: compute_value(summaries[digest].record), missing_digests, _THREAD_COUNT)
    pairs = zip(track_progress(missing_digests, len(missing_digests), on_progress), values, strict=True)
    for batch in batched(pairs, _PICTURE_BATCH_SIZE):
        value_cache.write({digest: value for digest, value in batch if not isinstance(value, FileError)})
        yield from batch


def _read_picture(record: ImageRecord) -> Picture:
    return Picture(compute_image_fingerprint(record), read_capture_metadata(record.image_path))


def _compute_pixel_digest(record: ImageRecord) -> str:
    raster = record.open_raster()
    if not isinstance(raster, np.ndarray):  # An orthomosaic is too large to compare by its pixels.
        return compute_image_digest(record.image_path)
    return f"{raster.shape} {hashlib.sha256(np.ascontiguousarray(raster).data).hexdigest()}"


def _get_originality_rank(summary: ImageSummary) -> tuple[int, bool, int]:
    """The shortest name is the original of "a.jpg" and "a - Copy.jpg"."""
    completeness = summary.completeness
    has_work = bool(summary.counts) or summary.has_decisions
    return list(Completeness).index(completeness), not has_work, len(summary.record.image_path.name)


def _share_labels(first: ImageSummary, second: ImageSummary) -> bool:
    """An image without labels may be counted for any."""
    first_keys, second_keys = (set(map(get_label_key, summary.counts)) for summary in (first, second))
    return not (first_keys and second_keys and first_keys.isdisjoint(second_keys))
