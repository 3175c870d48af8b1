"""A survey: the images of one directory with their groups, visits and counts, and the results that follow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

from ...annotation.dataset import ImageRecord
from ...annotation.errors import FileError
from ...annotation.exemplars import Exemplar
from ...annotation.index import ImageSummary
from ...annotation.metadata import CaptureMetadata
from ...annotation.model import Status
from ...annotation.project import HINTS_MESSAGE, Completeness
from . import groups
from .inventory import Inventory, has_stored_count
from .model import ImageEntry, ImageState, LabelMeasurement, Measurement
from .settings import Grouping, SurveySettings, get_copy_key
from .statistics import GroupSummary, list_counted_labels, summarize_groups
from .totals import CorrectedCounts


@dataclass(frozen=True, eq=False)
class SurveySnapshot:
    """An immutable value, changed with `dataclasses.replace`."""

    inventory: Inventory
    settings: SurveySettings
    measurements: Mapping[ImageRecord, Measurement | FileError] = field(default_factory=dict)
    """The model's counts."""
    exemplars: Sequence[Exemplar] = ()
    """Those of the directory that the model counted with."""

    @property
    def directory(self) -> Path:
        return self.inventory.directory

    @cached_property
    def title(self) -> str:
        return self.directory.resolve().name or str(self.directory)

    @cached_property
    def grouping(self) -> Grouping:
        return self.settings.grouping or groups.suggest_grouping(self._capture_times)

    @cached_property
    def entries(self) -> list[ImageEntry]:
        """In natural order."""
        automatic_groups = self.preview_groups(self.grouping)
        stored_names = groups.find_group_names(self.settings, automatic_groups, self._digests)
        entries = []
        for record, name in self.inventory.names.items():
            group = automatic_groups[name]
            entries.append(self._create_entry(record, stored_names[group].name if group in stored_names else group))
        return self._unify_labels(entries)

    @cached_property
    def labels(self) -> list[str]:
        return list(self.corrections)

    @cached_property
    def corrections(self) -> dict[str, CorrectedCounts]:
        """By label, in the directory's order of labels."""
        counted_labels = list_counted_labels(self.entries)
        labels = (label for label in self.inventory.labels.extend(counted_labels) if label in counted_labels)
        return {label: CorrectedCounts(self.entries, label) for label in labels}

    @cached_property
    def summaries(self) -> list[GroupSummary]:
        return summarize_groups(self.entries, self.corrections, self.settings)

    def preview_groups(self, grouping: Grouping) -> dict[str, str]:
        """Return image name -> group under `grouping`, without renames and moves."""
        return groups.assign_groups(grouping, self._capture_times, self.title)

    def rename_groups(self, settings: SurveySettings, new_names: Mapping[str, str]) -> SurveySettings:
        """Return `settings` with the groups renamed. It pins the grouping, which added images could change."""
        grouping = settings.grouping or self.grouping
        settings = replace(settings, grouping=grouping)
        return groups.rename_groups(settings, new_names, self.preview_groups(grouping), self._digests)

    @cached_property
    def _capture_times(self) -> dict[str, datetime | None]:
        captures = self.inventory.captures
        return {name: captures.get(record, CaptureMetadata()).time for record, name in self.inventory.names.items()}

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {summary.name: summary.image_digest for summary in self.inventory.summaries.values()}

    def _create_entry(self, record: ImageRecord, group: str) -> ImageEntry:
        inventory, settings = self.inventory, self.settings
        name, capture = inventory.names[record], inventory.captures.get(record, CaptureMetadata())
        visit = capture.date or groups.split_directory_date(name)[1]
        if failure := inventory.failures.get(record):
            return ImageEntry(
                record, name, group, ImageState.FAILED, visit=visit, note=_describe_failure(record, failure)
            )
        summary = inventory.summaries[record]
        state, measurement, note = self._select_counts(summary)
        return ImageEntry(
            record=record,
            name=name,
            group=settings.image_groups.get(summary.image_digest, group),
            state=state,
            measurement=measurement,
            visit=settings.image_visits.get(summary.image_digest, visit),
            note=note,
            checked_by=summary.events[-1].author if state is ImageState.CHECKED and summary.events else "",
            image_size=summary.image_size,
            digest=summary.image_digest,
            capture=capture,
        )

    def _select_counts(self, summary: ImageSummary) -> tuple[ImageState, Measurement, str]:
        """Return the state, the counts and the note of an image."""
        record, measurement = summary.record, self.measurements.get(summary.record)
        if summary.completeness is Completeness.EXCLUDED:
            reason = summary.events[-1].reason if summary.events else ""
            return ImageState.EXCLUDED, Measurement(), reason or "No reason was given."
        original = self.inventory.originals.get(record)
        if original and get_copy_key(summary.image_digest, summary.name) not in self.settings.included_duplicates:
            return ImageState.DUPLICATE, Measurement(), f"Same picture as {self.inventory.names[original]}."
        if has_stored_count(summary) and not isinstance(measurement, Measurement):
            measurement = self.inventory.measurements[record]
        note = HINTS_MESSAGE if summary.completeness is Completeness.HINTS else ""
        if summary.status is Status.NEEDS_REWORK:
            note = "A reviewer sent this image back for rework."
        if isinstance(measurement, FileError):
            return ImageState.FAILED, Measurement(), _describe_failure(record, measurement)
        if measurement is None:
            return ImageState.PENDING, Measurement(), note
        states = {Completeness.CHECKED: ImageState.CHECKED, Completeness.IMPORTED: ImageState.IMPORTED}
        # A finished image is open for a label that `--exemplars` adds to it.
        state = ImageState.AUTOMATIC if measurement.is_open else states.get(summary.completeness, ImageState.AUTOMATIC)
        return state, measurement, f"{note} {measurement.warning}".strip()

    def _unify_labels(self, entries: list[ImageEntry]) -> list[ImageEntry]:
        """Give each label one spelling, and decide the labels of complete images whose files do not list them.

        Another tool's file is taken to cover the labels that share such a file with its own, so "ripe" implies
        "unripe" but not another crop. A file without any label covers those of its group.
        """
        spellings = self.inventory.labels.extend(list_counted_labels(entries))
        summaries = self.inventory.summaries
        related_labels: defaultdict[str, dict[str, None]] = defaultdict(dict)
        group_labels: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for entry in entries:
            own_labels = summaries[entry.record].counts if entry.state.is_complete else entry.counts
            labels = dict.fromkeys(map(spellings.get_spelling, own_labels))
            group_labels[entry.group] |= labels
            for label in labels if entry.state is ImageState.IMPORTED else ():
                related_labels[label] |= labels
        all_labels = dict.fromkeys(label for labels in group_labels.values() for label in labels)
        unified = []
        for entry in entries:
            counts = {spellings.get_spelling(label): count for label, count in entry.counts.items()}
            if entry.state.is_complete:
                summary = summaries[entry.record]
                covered = list(summary.counts or group_labels[entry.group] or all_labels)
                if entry.state is ImageState.IMPORTED and not summary.finished_labels:
                    covered += [related for label in summary.counts for related in related_labels[label]]
                counts = {label: counts.get(label) or LabelMeasurement() for label in covered}
            is_unchanged = counts == entry.counts
            unified.append(
                entry if is_unchanged else replace(entry, measurement=replace(entry.measurement, counts=counts))
            )
        return unified


def _describe_failure(record: ImageRecord, error: FileError) -> str:
    return error.cause if error.path == record.image_path else f"{error.path.name}: {error.cause}"
