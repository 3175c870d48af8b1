"""Exports the finished images of a directory as a dataset."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..dataset import EXPORT_MANIFEST_NAME, ImageRecord, find_image_records
from ..errors import FileError
from ..model import Status, get_current_time
from ..project import read_project
from ..version import VERSION
from .coco import CocoWriter
from .cvat import CvatWriter
from .fsc147 import Fsc147Writer
from .labelme_dataset import LabelmeWriter
from .object_table import CsvWriter
from .options import SPLIT_NAMES, ExportFormat, ExportOptions
from .samples import Sample, select_sample
from .splits import assign_splits, read_split_history, write_split_history
from .staging import StagedOutput
from .transfer import Omission, ProgressCallback, TaskRunner, TransferResult, format_count
from .writer import DatasetWriter
from .yolo import YoloWriter

MANIFEST_VERSION = 1

_WRITERS: dict[ExportFormat, type[DatasetWriter]] = {
    ExportFormat.LABELME: LabelmeWriter,
    ExportFormat.FSC147: Fsc147Writer,
    ExportFormat.COCO: CocoWriter,
    ExportFormat.YOLO: YoloWriter,
    ExportFormat.CVAT: CvatWriter,
    ExportFormat.CSV: CsvWriter,
}


def export_dataset(
    directory: Path | str,
    dataset_format: ExportFormat | str,
    output: Path | str,
    options: ExportOptions | None = None,
    *,
    on_progress: ProgressCallback | None = None,
    is_cancelled: Callable[[], bool] | None = None,
) -> TransferResult:
    """Write the dataset to `output`, which is new or an empty directory.

    An unreadable input is listed in the result's `failures`, and so is `directory` if it has nothing to export.
    Raises FileError if the output cannot be written, and OperationCancelledError; neither leaves any output.
    """
    directory, output, options = Path(directory), Path(output), options or ExportOptions()
    dataset_format = ExportFormat(dataset_format)
    writer_class = _WRITERS[dataset_format]
    records = find_image_records(directory)
    directory = directory if directory.is_dir() else directory.parent
    is_single_file = output.suffix.lower() == writer_class.file_suffix and not output.is_dir()
    staged_output = StagedOutput(output, is_single_file=is_single_file)
    result = TransferResult(output)
    runner = TaskRunner(on_progress, is_cancelled, total=2 * len(records))
    with staged_output.stage_files():
        samples = _select_samples(records, directory, writer_class, options, runner, result)
        if not samples:
            kind = "approved" if options.approved_only else "finished"
            result.failures.append(FileError(directory, f"no {kind} image to export"))
            return result
        history = read_split_history(directory, options)
        assign_splits(samples, options, history)
        writer = writer_class(staged_output, _list_labels(samples, directory), options)
        writer.name_samples(samples)
        runner.total = runner.completed + len(samples)
        list(runner.map_items(writer.write_sample, samples))
        result.notes += writer.write_index(samples)
        _summarize_samples(samples, options, history, result)
        _write_manifest(writer, dataset_format, samples, result)
        runner.check_cancellation()
        staged_output.publish_files()
    # Without a writable data directory the splits still follow from the seed and the names.
    with suppress(FileError):
        write_split_history(directory, options, history | {sample.source_name: sample.split for sample in samples})
    return result


def _select_samples(
    records: Sequence[ImageRecord],
    directory: Path,
    writer_class: type[DatasetWriter],
    options: ExportOptions,
    runner: TaskRunner,
    result: TransferResult,
) -> list[Sample]:
    external_is_complete = read_project(directory).external_files_complete

    def read_sample(record: ImageRecord) -> Sample | Omission | FileError:
        try:
            return select_sample(record, directory, options, external_is_complete, is_lossless=writer_class.is_lossless)
        except FileError as error:
            return error

    samples = []
    for outcome in runner.map_items(read_sample, records):
        if isinstance(outcome, FileError):
            result.failures.append(outcome)
        elif isinstance(outcome, Omission):
            result.omissions.append(outcome)
        else:
            result.omissions += outcome.omissions
            if writer_class.needs_objects and not len(outcome.annotation.objects):
                result.omissions.append(Omission(outcome.source_name, "no objects, which this format cannot hold"))
            else:
                samples.append(outcome)
    return samples


def _list_labels(samples: Sequence[Sample], directory: Path) -> list[str]:
    """The project's labels come first, so that their class numbers do not change as other labels appear."""
    labels = {label for sample in samples for label in _list_complete_labels(sample)}
    return list(dict.fromkeys([*read_project(directory).labels, *sorted(labels)]))


def _list_complete_labels(sample: Sample) -> set[str]:
    return {*sample.annotation.objects.label_names, *sample.annotation.finished_labels}


def _summarize_samples(
    samples: Sequence[Sample], options: ExportOptions, history: dict[str, str], result: TransferResult
) -> None:
    result.image_count = len(samples)
    result.object_count = sum(len(sample.annotation.objects) for sample in samples)
    result.split_counts = dict.fromkeys(SPLIT_NAMES, 0) | Counter(sample.split for sample in samples)
    label_count = len({label for sample in samples for label in sample.annotation.objects.label_names})
    remarks: dict[str, Callable[[Sample], bool]] = {
        "from another tool, taken as complete": lambda sample: sample.annotation.status is Status.EXTERNAL,
        "not finished for every label, so a detector may learn unmarked objects as background": lambda sample: (
            sample.annotation.is_finished and 0 < len(_list_complete_labels(sample)) < label_count
        ),
        "moved to another split, because a new image joined two scenes": lambda sample: (
            history.get(sample.source_name, sample.split) != sample.split
        ),
    }
    for remark, is_affected in remarks.items():
        if names := [sample.source_name for sample in samples if is_affected(sample)]:
            result.notes.append(f"{format_count(len(names), 'image')} {remark} (first: {names[0]}).")
    for split, fraction in options.split_fractions.items():
        if fraction and not result.split_counts[split]:
            result.notes.append(f"The {split} split is empty: add images of other scenes, or change the seed.")


def _write_manifest(
    writer: DatasetWriter, dataset_format: ExportFormat, samples: Sequence[Sample], result: TransferResult
) -> None:
    output = writer.output
    groups = {"all": samples} | {name: [sample for sample in samples if sample.split == name] for name in SPLIT_NAMES}
    manifest = {
        "maskcount_manifest": MANIFEST_VERSION,
        "maskcount_version": VERSION,
        "time": get_current_time(),
        "format": dataset_format,
        "options": asdict(writer.options),
        "labels": writer.labels,
        "statistics": {name: _compute_statistics(group) for name, group in groups.items()},
        "samples": [{"source": sample.source_name, "name": sample.name, "split": sample.split} for sample in samples],
        "omissions": [asdict(omission) for omission in sorted(result.omissions)],
        "failures": [{"file": failure.path.name, "cause": failure.cause} for failure in result.failures],
        "notes": result.notes,
        "sha256": dict(sorted(output.checksums.items())),
    }
    content = json.dumps(manifest, ensure_ascii=False, indent=1)
    if output.file_name is not None and len(output.checksums) > 1:
        # Directory scans recognize exported images by the manifest beside them.
        output.write_text(f"{output.image_directory}/{EXPORT_MANIFEST_NAME}", [content])
    output.write_text(output.manifest_name, [content])


def _compute_statistics(samples: Sequence[Sample]) -> dict[str, Any]:
    counts = [len(sample.annotation.objects) for sample in samples] or [0]
    label_counts: Counter[str] = Counter()
    for sample in samples:
        label_counts.update(sample.annotation.objects.labels.tolist())
    return {
        "image_count": len(samples),
        "object_count": sum(counts),
        "label_counts": label_counts,
        "objects_per_image": {"min": min(counts), "mean": sum(counts) / len(counts), "max": max(counts)},
    }
