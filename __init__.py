"""Count small, crowded, half-hidden objects in images from a few exemplar boxes.

Each name is imported on first use, so importing this package loads neither torch nor Qt.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_MODULE_NAMES = {
    "Annotation": "annotation.model",
    "Counter": "inference.counter",
    "ExportOptions": "annotation.formats.options",
    "FileError": "annotation.errors",
    "MaskCountError": "annotation.errors",
    "ModelConfig": "inference.config",
    "Objects": "annotation.objects",
    "Survey": "app.counts.survey",
    "check_directory": "annotation.review.check",
    "compare_directories": "annotation.review.comparison",
    "count_image": "app.counting",
    "count_paths": "app.counting",
    "download_models": "inference.pretrained",
    "evaluate_directory": "training.directory_evaluation",
    "export_dataset": "annotation.formats.exporting",
    "find_image_records": "annotation.dataset",
    "import_dataset": "annotation.formats.importing",
    "read_labelme_annotation": "annotation.labelme",
    "train_model": "training.run",
    "write_labelme_annotation": "annotation.labelme",
    "write_report": "app.counts.report",
}

if TYPE_CHECKING:
    from maskcount.annotation.dataset import find_image_records as find_image_records
    from maskcount.annotation.errors import FileError as FileError
    from maskcount.annotation.errors import MaskCountError as MaskCountError
    from maskcount.annotation.formats.exporting import export_dataset as export_dataset
    from maskcount.annotation.formats.importing import import_dataset as import_dataset
    from maskcount.annotation.formats.options import ExportOptions as ExportOptions
    from maskcount.annotation.labelme import read_labelme_annotation as read_labelme_annotation
    from maskcount.annotation.labelme import write_labelme_annotation as write_labelme_annotation
    from maskcount.annotation.model import Annotation as Annotation
    from maskcount.annotation.objects import Objects as Objects
    from maskcount.annotation.review.check import check_directory as check_directory
    from maskcount.annotation.review.comparison import compare_directories as compare_directories
    from maskcount.app.counting import count_image as count_image
    from maskcount.app.counting import count_paths as count_paths
    from maskcount.app.counts.report import write_report as write_report
    from maskcount.app.counts.survey import Survey as Survey
    from maskcount.inference.config import ModelConfig as ModelConfig
    from maskcount.inference.counter import Counter as Counter
    from maskcount.inference.pretrained import download_models as download_models
    from maskcount.training.directory_evaluation import evaluate_directory as evaluate_directory
    from maskcount.training.run import train_model as train_model


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_NAMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_NAMES)
