"""Count small, crowded, half-hidden objects in images from a few exemplar boxes.

Each name is imported on first use, so importing this package loads neither torch nor Qt.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .annotation.version import VERSION

__version__ = VERSION

_MODULE_NAMES = {
    "Annotation": "annotation.model",
    "Counter": "inference.counter",
    "ExportOptions": "annotation.formats.options",
    "FileError": "annotation.errors",
    "ImageResult": "inference.result",
    "MaskCountError": "annotation.errors",
    "Match": "annotation.proposal",
    "ModelConfig": "inference.config",
    "Objects": "annotation.objects",
    "Survey": "app.reports.report",
    "check_directory": "inference.review.check",
    "compare_directories": "inference.review.comparison",
    "count_image": "app.counting",
    "count_paths": "app.counting",
    "create_box_fitter": "app.exporting",
    "download_models": "inference.pretrained",
    "evaluate_directory": "training.directory_evaluation",
    "export_dataset": "app.exporting",
    "find_image_records": "annotation.dataset",
    "import_dataset": "annotation.formats.importing",
    "preview_export": "app.exporting",
    "read_labelme_annotation": "annotation.labelme",
    "train_model": "training.run",
    "write_labelme_annotation": "annotation.labelme",
    "write_report": "app.reports.report",
}

if TYPE_CHECKING:
    from .annotation.dataset import find_image_records as find_image_records
    from .annotation.errors import FileError as FileError
    from .annotation.errors import MaskCountError as MaskCountError
    from .annotation.formats.importing import import_dataset as import_dataset
    from .annotation.formats.options import ExportOptions as ExportOptions
    from .annotation.labelme import read_labelme_annotation as read_labelme_annotation
    from .annotation.labelme import write_labelme_annotation as write_labelme_annotation
    from .annotation.model import Annotation as Annotation
    from .annotation.objects import Objects as Objects
    from .annotation.proposal import Match as Match
    from .app.counting import count_image as count_image
    from .app.counting import count_paths as count_paths
    from .app.exporting import create_box_fitter as create_box_fitter
    from .app.exporting import export_dataset as export_dataset
    from .app.exporting import preview_export as preview_export
    from .app.reports.report import Survey as Survey
    from .app.reports.report import write_report as write_report
    from .inference.config import ModelConfig as ModelConfig
    from .inference.counter import Counter as Counter
    from .inference.pretrained import download_models as download_models
    from .inference.result import ImageResult as ImageResult
    from .inference.review.check import check_directory as check_directory
    from .inference.review.comparison import compare_directories as compare_directories
    from .training.directory_evaluation import evaluate_directory as evaluate_directory
    from .training.run import train_model as train_model


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_NAMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_NAMES)
