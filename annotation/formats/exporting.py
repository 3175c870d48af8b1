"""Writes an export: the files of its format, and a manifest."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..concurrency import ProgressCallback, track_progress
from ..dataset import EXPORT_MANIFEST_NAME
from ..index import DirectoryIndex
from ..model import get_current_time
from ..version import VERSION
from .export_plan import WRITERS, BoxFitter, fit_sample, plan_export
from .options import SPLIT_NAMES, ExportFormat, ExportOptions
from .samples import Sample
from .split_history import write_splits
from .staging import StagedOutput
from .transfer import TransferResult, map_items
from .writer import DatasetWriter

MANIFEST_VERSION = 1


def write_export(
    index: DirectoryIndex,
    dataset_format: ExportFormat,
    output: Path,
    options: ExportOptions,
    on_progress: ProgressCallback,
    fit_boxes: BoxFitter | None = None,
) -> TransferResult:
    """Export the images of `index`. `fit_boxes` gives a box to each point that has none.

    Raises FileError if the output cannot be written, and OperationCancelledError; neither leaves any output.
    """
    writer_class = WRITERS[dataset_format]
    is_single_file = output.suffix.lower() == writer_class.file_suffix and not output.is_dir()
    has_images = writer_class.is_training_data and not (is_single_file and dataset_format is ExportFormat.CSV)
    staged_output = StagedOutput(output, is_single_file=is_single_file, has_images=has_images)
    with staged_output.stage_files():
        plan = plan_export(index, dataset_format, options, on_progress)
        samples = plan.samples
        if not samples:
            return plan.summarize(output)
        if fit_boxes is not None:
            for sample in track_progress(samples, len(samples), on_progress):
                fit_sample(sample, fit_boxes)
        result = plan.summarize(output)
        writer = writer_class(staged_output, plan.labels, options)
        writer.name_samples(samples)
        if has_images:
            map_items(writer.write_sample, samples, on_progress)
        result.notes += writer.write_index(samples)
        _write_manifest(writer, dataset_format, samples, result)
        on_progress(len(samples), len(samples))  # The last chance to cancel.
        if writer_class.is_training_data:
            write_splits(index, options, {sample.source_name: sample.split for sample in samples})
        staged_output.publish_files()
    return result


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
    if output.file_name is not None and output.has_images:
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
        "box_source_counts": Counter(source for sample in samples for source in sample.box_sources),
        "objects_per_image": {"min": min(counts), "mean": sum(counts) / len(counts), "max": max(counts)},
    }
