"""The entry point of training, for the command line and the Python API."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from ..annotation.errors import FileError, MaskCountError
from ..inference.config import ModelConfig
from ..inference.devices import select_device
from ..inference.model_info import read_model_info
from ..inference.pretrained import DownloadCallback, fetch_pretrained_file, list_required_files
from ..inference.ranks import get_rank
from .fine_tuning import fine_tune_model
from .progress import ProgressCallback, ignore_progress
from .result import TrainingResult
from .samples import load_samples, raise_failure
from .schedule import check_output_path
from .scratch import TrainingRequest, train_from_scratch


def train_model(
    directories: Iterable[Path | str],
    output_path: Path | str,
    *,
    from_scratch: bool = False,
    config: ModelConfig | None = None,
    model_path: Path | None = None,
    device: str = "auto",
    seed: int = 0,
    max_minutes: float | None = None,
    step_count: int | None = None,
    held_out_names: Iterable[str] = (),
    appearance_labels: Iterable[str] = (),
    assume_finished: bool = False,
    on_note: Callable[[str], None] | None = None,
    on_failure: Callable[[FileError], None] = raise_failure,
    on_download: DownloadCallback | None = None,
    report: ProgressCallback = ignore_progress,
) -> TrainingResult | None:
    """Fine-tune `model_path` on the finished images in `directories`, or train new weights with `config`.

    `held_out_names` and `appearance_labels` apply to new weights; see `TrainingRequest` and `TrainingSettings`.
    An unreadable annotation goes to `on_failure` and is left out; by default it is raised. Under `torchrun`,
    only rank 0 reports and returns a result.
    """
    check_output_path(Path(output_path))
    sample_set = load_samples(map(Path, directories), assume_finished=assume_finished)
    if get_rank() == 0:
        sample_set.report_selection(on_note, on_failure)
    else:
        report = ignore_progress
    if not sample_set.samples:
        raise MaskCountError("there is no finished image to train on")
    if from_scratch:
        config = config or ModelConfig()
        if model_path and (config.preset, read_model_info(model_path).preset) != ("default", "default"):
            raise MaskCountError("only the default preset can start from the tensors of another model")
        for file in list_required_files(config):
            fetch_pretrained_file(file, on_download)
        request = TrainingRequest(
            config, seed, step_count, max_minutes, model_path, tuple(held_out_names), tuple(appearance_labels)
        )
        return train_from_scratch(sample_set.samples, Path(output_path), request, select_device(device), report)
    if get_rank() > 0:  # Fine-tuning is too short to gain from further processes.
        return None
    return fine_tune_model(
        sample_set.samples,
        Path(output_path),
        model_path=model_path,
        device=device,
        seed=seed,
        max_minutes=max_minutes,
        step_count=step_count,
        on_download=on_download,
        report=report,
    )
