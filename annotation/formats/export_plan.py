"""What an export will hold: its images, objects, labels and splits. Planning writes nothing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..concurrency import ProgressCallback
from ..dataset import ImageRecord
from ..errors import FileError, format_quantity
from ..images import read_image_header
from ..index import DirectoryIndex, ImageSummary
from ..labels import LabelSet
from ..model import Annotation, Status
from ..objects import DEFAULT_LABEL
from ..sizes import SCALE_CAVEAT
from .coco import CocoWriter
from .cvat import CvatWriter
from .fsc147 import Fsc147Writer
from .geojson import GeojsonWriter
from .labelme_dataset import LabelmeWriter
from .object_table import CsvWriter
from .options import SPLIT_NAMES, ExportFormat, ExportOptions
from .samples import Sample, remove_sources, select_objects
from .split_history import read_splits
from .splits import assign_splits
from .transfer import Omission, TransferResult, map_items
from .writer import DatasetWriter
from .yolo import YoloWriter

type BoxFitter = Callable[[ImageRecord, Annotation], Annotation]
"""Returns the annotation with the same rows, in which each point without a size has a predicted one."""

WRITERS: dict[ExportFormat, type[DatasetWriter]] = {
    ExportFormat.LABELME: LabelmeWriter,
    ExportFormat.FSC147: Fsc147Writer,
    ExportFormat.COCO: CocoWriter,
    ExportFormat.YOLO: YoloWriter,
    ExportFormat.CVAT: CvatWriter,
    ExportFormat.CSV: CsvWriter,
    ExportFormat.GEOJSON: GeojsonWriter,
}

_STATUS_REASONS = {
    Status.NEW: "not annotated",
    Status.UNREVIEWED: "counted by the model and not checked",
    Status.NEEDS_REWORK: "needs rework",
}


@dataclass
class ExportPlan:
    directory: Path
    dataset_format: ExportFormat
    options: ExportOptions
    samples: list[Sample] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    """In the order of their class numbers."""
    previous_splits: Mapping[str, str] = field(default_factory=dict)
    omissions: list[Omission] = field(default_factory=list)
    failures: list[FileError] = field(default_factory=list)

    def summarize(self, output: Path, *, awaits_fitting: bool = False) -> TransferResult:
        """`awaits_fitting` says that the points without a box have yet to get one from the model."""
        result = TransferResult(output, len(self.samples), omissions=self.omissions, failures=list(self.failures))
        if not self.samples:
            result.failures.append(FileError(self.directory, self._explain_emptiness()))
            return result
        result.object_count = sum(len(sample.annotation.objects) for sample in self.samples)
        result.notes = self._describe_images() + self._describe_boxes(awaits_fitting=awaits_fitting)
        if WRITERS[self.dataset_format].is_training_data:
            result.split_counts = dict.fromkeys(SPLIT_NAMES, 0) | Counter(sample.split for sample in self.samples)
            result.notes += [
                f"The {split} split is empty: its share needs more images of other scenes."
                for split, fraction in self.options.split_fractions.items()
                if fraction and not result.split_counts[split]
            ]
        return result

    def _explain_emptiness(self) -> str:
        reasons = Counter(omission.reason for omission in self.omissions if not omission.shape_count)
        details = "; ".join(f"{reason}: {count:,}" for reason, count in reasons.most_common(3))
        kind = "approved" if self.options.approved_only else "finished"
        return f"no {kind} image to export" + (f" ({details})" if details else "")

    def _describe_images(self) -> list[str]:
        remarks: dict[str, Callable[[Sample], bool]] = {
            "from another tool, taken as complete": lambda sample: sample.annotation.status is Status.EXTERNAL,
            "counted by the model and not checked": lambda sample: sample.annotation.status is Status.UNREVIEWED,
            "not finished for every label, so a detector may learn unmarked objects as background": lambda sample: (
                sample.annotation.status is not Status.UNREVIEWED and not used_labels <= {*sample.complete_labels}
            ),
            "moved to another split, to keep a scene together or to fill train": lambda sample: (
                self.previous_splits.get(sample.source_name, sample.split) != sample.split
            ),
        }
        used_labels = {label for sample in self.samples for label in sample.annotation.objects.label_names}
        return [
            f"{format_quantity(len(names), 'image')} {remark} (first: {names[0]})."
            for remark, is_affected in remarks.items()
            if (names := [sample.source_name for sample in self.samples if is_affected(sample)])
        ]

    def _describe_boxes(self, *, awaits_fitting: bool) -> list[str]:
        counts = Counter(source for sample in self.samples for source in sample.box_sources)
        unfitted_count = sum(int(sample.annotation.objects.is_unfitted.sum()) for sample in self.samples)
        if awaits_fitting:
            counts.update(predicted=unfitted_count, assumed=-unfitted_count)
        notes = ["Boxes: {drawn:,} drawn, {predicted:,} predicted, {assumed:,} assumed.".format_map(counts)]
        if unfitted_count and not awaits_fitting:
            amount = format_quantity(unfitted_count, "point")
            notes.append(f"{amount} without a measured size: let the model fit their boxes (--fit-boxes).")
        has_sizes = WRITERS[self.dataset_format].has_sizes
        if has_sizes and any(sample.scale not in (None, sample.annotation.image_scale) for sample in self.samples):
            notes.append(SCALE_CAVEAT)
        return notes


def plan_export(
    index: DirectoryIndex, dataset_format: ExportFormat, options: ExportOptions, on_progress: ProgressCallback
) -> ExportPlan:
    """Refresh `index`, and select and split its images."""
    plan = ExportPlan(index.directory, dataset_format, options)
    writer_class = WRITERS[dataset_format]
    decoded: dict[ImageRecord, Annotation] = {}

    def keep_annotation(record: ImageRecord, annotation: Annotation) -> None:
        if not (writer_class.is_lossless or writer_class.has_sizes or annotation.source.get("imageData")):
            decoded[record] = remove_sources(annotation)

    index.refresh(on_progress=on_progress, on_decoded=keep_annotation)
    records = []
    for record, summary in index.summaries.items():
        if reason := _explain_omission(summary, options, writer_class):
            plan.omissions.append(Omission(summary.name, reason))
        else:
            records.append(record)
    pictures = index.load_pictures(records, on_progress) if writer_class.is_training_data else {}
    plan.failures = list(index.failures.values())
    records = [record for record in records if record not in index.failures]
    for outcome in map_items(
        lambda record: _read_sample(index, record, writer_class, decoded.pop(record, None)), records, on_progress
    ):
        if isinstance(outcome, FileError):
            plan.failures.append(outcome)
        elif isinstance(outcome, Omission):
            plan.omissions.append(outcome)
        else:
            plan.samples.append(outcome[0])
            plan.omissions += outcome[1]
    plan.labels = _list_labels(plan.samples, index)
    for sample in plan.samples:
        sample.complete_labels = tuple(label for label in plan.labels if label in sample.complete_labels)
    if writer_class.is_training_data and plan.samples:
        plan.previous_splits = read_splits(index, options)
        assign_splits(plan.samples, pictures, options, plan.previous_splits)
    return plan


def fit_sample(sample: Sample, fit_boxes: BoxFitter) -> None:
    if sample.annotation.objects.is_unfitted.any():
        source = (sample.read_full_annotation() or sample.annotation).source
        fitted = fit_boxes(sample.record, replace(sample.annotation, source=source))
        sample.annotation = replace(sample.annotation, objects=fitted.objects)


def _explain_omission(summary: ImageSummary, options: ExportOptions, writer_class: type[DatasetWriter]) -> str | None:
    if options.approved_only and summary.status is not Status.APPROVED:
        has_approval = (
            summary.status is Status.FINISHED and summary.events and summary.events[-1].status is Status.APPROVED
        )
        return "approved in only review round 1 of 2, or changed since its approval" if has_approval else "not approved"
    if summary.completeness.is_complete or (summary.status is Status.UNREVIEWED and not writer_class.is_training_data):
        return None
    return _STATUS_REASONS.get(summary.status) or summary.completeness.reason


def _read_sample(
    index: DirectoryIndex, record: ImageRecord, writer_class: type[DatasetWriter], decoded: Annotation | None
) -> tuple[Sample, list[Omission]] | Omission | FileError:
    name = index.get_name(record)
    try:
        annotation = index.labels.respell(decoded) if decoded else index.read_annotation(record)
        path, content = record.get_image_source(annotation)
        header = read_image_header(path, content)
    except FileError as error:
        return error
    selection, omitted_counts = select_objects(annotation, is_lossless=writer_class.is_lossless)
    complete_labels = tuple(label for label in index.labels or [DEFAULT_LABEL] if annotation.covers_label(label))
    scale = index.get_project(record).get_scale(annotation)
    sample = Sample(record, name, selection, header, content is not None, scale, complete_labels)
    if reason := writer_class.explain_omission(sample):
        return Omission(name, reason)
    return sample, [Omission(name, reason, count) for reason, count in omitted_counts.items() if count]


def _list_labels(samples: Sequence[Sample], index: DirectoryIndex) -> list[str]:
    """The project's labels come first, so that their class numbers do not change as other labels appear."""
    labels = {label for sample in samples for label in sample.annotation.objects.label_names}
    labels = labels or {label for sample in samples for label in sample.annotation.finished_labels}
    return list(LabelSet([*index.project.labels, *sorted(labels)])) or [DEFAULT_LABEL]
