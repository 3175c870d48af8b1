"""Pretrained files: download on first use, checksum verification and offline bundles. Imports no torch."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from ..annotation.errors import DownloadError, FileError, MaskCountError, translate_os_errors
from ..annotation.platforms import remove_file, replace_file
from ..annotation.storage import open_atomically
from .config import ModelConfig
from .model_info import SHIPPED_MODEL_PATH, read_model_info

type DownloadCallback = Callable[[str, int, int], None]
"""Called with the file's name, the completed bytes and the total bytes."""

_MAX_TIMEOUT_SECONDS = 24 * 3600


@dataclass(frozen=True)
class PretrainedFile:
    name: str
    repository: str
    revision: str
    remote_name: str
    byte_count: int
    sha256: str

    @property
    def file_name(self) -> str:
        return f"{self.repository.partition('/')[2]}.safetensors"

    @property
    def path(self) -> Path:
        return get_pretrained_directory() / self.file_name


DINO = PretrainedFile(
    "DINOv2",
    "timm/vit_small_patch14_dinov2.lvd142m",
    "4610ca143709d58a633b6397a74412c2c3842454",
    "model.safetensors",
    88_240_510,
    "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
)
CLIP = PretrainedFile(
    "CLIP",
    "timm/vit_base_patch16_clip_224.openai",
    "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
    "open_clip_model.safetensors",
    598_516_980,
    "4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f",
)
RESNET18 = PretrainedFile(
    "ResNet-18",
    "timm/resnet18.a1_in1k",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "model.safetensors",
    46_807_446,
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
)
TORCHVISION_RESNET18 = PretrainedFile(
    "torchvision's ResNet-18",
    "timm/resnet18.tv_in1k",
    "bbd144b3e5565108aad885f145491d11bc6ce807",
    "model.safetensors",
    46_807_446,
    "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
)
RESNET50 = PretrainedFile(
    "ResNet-50",
    "timm/resnet50.a1_in1k",
    "767268603ca0cb0bfe326fa87277f19c419566ef",
    "model.safetensors",
    102_469_840,
    "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
)
PRETRAINED_FILES = (DINO, CLIP, RESNET18, TORCHVISION_RESNET18, RESNET50)


def get_pretrained_directory() -> Path:
    default = Path(platformdirs.user_data_dir("maskcount", appauthor=False)) / "pretrained"
    return Path(os.environ.get("MASKCOUNT_PRETRAINED_DIRECTORY") or default)


def list_required_files(config: ModelConfig) -> list[PretrainedFile]:
    """Return the files that counting with `config` needs."""
    backbone_files = {"default": [DINO], "paper": [RESNET50], "bayesian": []}[config.preset]
    return [*backbone_files, CLIP] if config.needs_clip else backbone_files


def fetch_pretrained_file(file: PretrainedFile, on_download: DownloadCallback | None = None) -> Path:
    """Return the local path of `file`, downloading it if it is absent. Only verified content gets that path."""
    if file.path.exists():
        return file.path
    with translate_os_errors(file.path, "write"):
        file.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=file.path.parent) as staging_directory:
            staged_path = _download_file(file, staging_directory, on_download)
            _verify_checksum(file, staged_path, file.repository)
            replace_file(staged_path, file.path)
    return file.path


def download_models(
    output_directory: Path | None = None,
    on_download: DownloadCallback | None = None,
    *,
    model_path: Path | None = None,
    include_all: bool = False,
) -> list[Path]:
    """Fetch the pretrained files that counting needs, and replace damaged ones.

    Args:
        output_directory: Where to copy the files, as a bundle for a machine without a network.
        on_download: Called with a file's name, the completed bytes and the total bytes.
        model_path: The model that will count. The default is the shipped model.
        include_all: Also fetch what training from scratch, custom background words and other presets need.

    Returns:
        The paths of the files, in `output_directory` if it is given.
    """
    required_files = list_required_files(read_model_info(model_path or SHIPPED_MODEL_PATH).config)
    paths = []
    for file in PRETRAINED_FILES:
        if file.path.exists() and _compute_checksum(file.path) != file.sha256:
            remove_file(file.path)
        if include_all or file in required_files:
            path = fetch_pretrained_file(file, on_download)
            paths.append(_copy_file(path, output_directory / file.file_name) if output_directory else path)
    return paths


def import_bundle(directory: Path) -> list[Path]:
    """Install the files of a bundle that `download_models` wrote on another machine."""
    files = [file for file in PRETRAINED_FILES if (directory / file.file_name).is_file()]
    if not files:
        raise FileError(directory, "it has no model files; write them with `maskcount download --output-directory`")
    for file in files:
        _verify_checksum(file, directory / file.file_name, directory / file.file_name)
    return [_copy_file(directory / file.file_name, file.path) for file in files]


def configure_hub_client() -> None:
    """Prepare huggingface_hub for a download: it sends no telemetry, and its timeouts are at most a day."""
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True
    # Sites disable a timeout by setting a huge one, which overflows the HTTP client's `poll` call.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def _verify_checksum(file: PretrainedFile, path: Path, source: Path | str) -> None:
    if _compute_checksum(path) != file.sha256:
        raise FileError(source, f"checksum mismatch: this copy of {file.name} is incomplete or damaged")


def _compute_checksum(path: Path) -> str:
    with translate_os_errors(path, "read"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _copy_file(source_path: Path, target_path: Path) -> Path:
    with open_atomically(target_path, create_parents=True) as target, source_path.open("rb") as source:
        shutil.copyfileobj(source, target)
    return target_path


def _download_file(file: PretrainedFile, directory: str, on_download: DownloadCallback | None) -> Path:
    """`hf_hub_download` resumes dropped connections, waits after HTTP 429, and honors HF_ENDPOINT and HF_TOKEN."""
    configure_hub_client()
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    def report_progress(completed_bytes: int) -> None:
        if on_download:
            on_download(file.name, completed_bytes, file.byte_count)

    class ProgressReporter(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]
            report_progress(self.n)

        def update(self, n: Any = 1) -> None:
            self.n += int(n)
            report_progress(min(self.n, file.byte_count))

    try:
        return Path(
            hf_hub_download(
                file.repository,
                file.remote_name,
                revision=file.revision,
                local_dir=directory,
                tqdm_class=ProgressReporter,
            )
        )
    except MaskCountError:  # `on_download` cancelled.
        raise
    except Exception as error:  # The HTTP client's exception types are not part of huggingface_hub's interface.
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        option = "" if file == DINO else " --all"
        raise DownloadError(
            f"cannot download {file.name} ({file.byte_count / 1e6:.0f} MB): {cause}. Connect to the internet and try "
            f"again, or run `maskcount download{option} --output-directory DIRECTORY` on another machine and "
            "`maskcount download --from-directory DIRECTORY` on this one."
        ) from error
