"""Exports a directory as a dataset, or previews that export. It supplies the model, which `annotation` cannot."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..annotation.concurrency import ProgressCallback
from ..annotation.dataset import get_image_record
from ..annotation.formats.export_plan import BoxFitter
from ..annotation.formats.exporting import write_export
from ..annotation.formats.options import ExportFormat, ExportOptions
from ..annotation.formats.preview import ExportPreview, create_preview
from ..annotation.formats.transfer import TransferResult, add_cancellation
from ..annotation.index import DirectoryIndex
from ..inference.migration import migrate_directory
from ..inference.pretrained import DownloadCallback


def export_dataset(
    directory: Path | str,
    dataset_format: ExportFormat | str,
    output: Path | str,
    options: ExportOptions | None = None,
    *,
    fit_boxes: BoxFitter | None = None,
    on_progress: ProgressCallback | None = None,
    is_cancelled: Callable[[], bool] | None = None,
) -> TransferResult:
    """Write the complete images of `directory` to `output`, which is new or an empty directory.

    `fit_boxes` comes from `create_box_fitter`. An unreadable input is listed in the result's `failures`, and so is
    `directory` if it has nothing to export. Raises FileError if the output cannot be written, and
    OperationCancelledError; neither leaves any output.

        result = export_dataset("orchard", "yolo", "orchard-yolo", fit_boxes=create_box_fitter("orchard"))
    """
    options, on_progress = options or ExportOptions(), add_cancellation(on_progress, is_cancelled)
    index = _create_index(directory, options)
    return write_export(index, ExportFormat(dataset_format), Path(output), options, on_progress, fit_boxes)


def preview_export(
    directory: Path | str,
    dataset_format: ExportFormat | str,
    options: ExportOptions | None = None,
    *,
    fit_boxes: BoxFitter | None = None,
    on_progress: ProgressCallback | None = None,
    is_cancelled: Callable[[], bool] | None = None,
) -> ExportPreview:
    """Return what `export_dataset` would write with the same arguments."""
    options, on_progress = options or ExportOptions(), add_cancellation(on_progress, is_cancelled)
    index = _create_index(directory, options)
    return create_preview(index, ExportFormat(dataset_format), options, on_progress, fit_boxes)


def create_box_fitter(
    directory: Path | str,
    model_path: Path | None = None,
    device: str = "auto",
    on_download: DownloadCallback | None = None,
) -> BoxFitter:
    """Return the `fit_boxes` of an export. The default model is that of `directory`. It is loaded on first use."""
    from ..inference.count_settings import read_count_settings
    from ..inference.pipeline import fit_boxes
    from .counting import create_pipeline

    settings = read_count_settings(Path(directory), model_path=model_path, use_learning=False)
    return partial(fit_boxes, create_pipeline(settings, device, on_download))


def _create_index(directory: Path | str, options: ExportOptions) -> DirectoryIndex:
    path = Path(directory)
    root, records = (path, None) if path.is_dir() else (path.parent, [get_image_record(path)])
    index = DirectoryIndex(root, records, assume_finished=options.assume_finished)
    migrate_directory(index)
    return index
