"""Pretrained files: download on first use, checksum verification and offline bundles. Imports no torch."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import platformdirs

from ..annotation.errors import DownloadError, FileError, describe_os_error
from ..annotation.storage import open_atomically
from .config import ModelConfig

type DownloadCallback = Callable[[str, int, int], None]
"""Called with the file's name, the completed bytes and the total bytes."""

_CHUNK_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60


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
RESNET50 = PretrainedFile(
    "ResNet-50",
    "timm/resnet50.a1_in1k",
    "767268603ca0cb0bfe326fa87277f19c419566ef",
    "model.safetensors",
    102_469_840,
    "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
)
PRETRAINED_FILES = (DINO, CLIP, RESNET18, RESNET50)


def get_pretrained_directory() -> Path:
    default = Path(platformdirs.user_data_dir("maskcount", appauthor=False)) / "pretrained"
    return Path(os.environ.get("MASKCOUNT_PRETRAINED_DIRECTORY") or default)


def list_required_files(config: ModelConfig) -> list[PretrainedFile]:
    """Return the files that counting with `config` needs."""
    return {"default": [DINO], "paper": [RESNET50], "bayesian": []}[config.preset] + [CLIP] * config.use_mask


def fetch_pretrained_file(file: PretrainedFile, on_download: DownloadCallback | None = None) -> Path:
    """Return the local path of `file`, downloading it if it is absent. Only verified content gets that path."""
    if not file.path.exists():
        _store_verified(file, _stream_download(file), file.path, file.repository, on_download)
    return file.path


def download_models(output_directory: Path | None = None, on_download: DownloadCallback | None = None) -> list[Path]:
    """Fetch every pretrained file, replacing damaged ones. With `output_directory`, copy them there as a bundle."""
    paths = []
    for file in PRETRAINED_FILES:
        if file.path.exists() and _compute_checksum(file.path) != file.sha256:
            file.path.unlink()
        path = fetch_pretrained_file(file, on_download)
        if output_directory is not None:
            path = output_directory / file.file_name
            _store_verified(file, _stream_file(file.path), path, file.path, None)
        paths.append(path)
    return paths


def import_bundle(directory: Path) -> list[Path]:
    """Install the files of a bundle that `download_models` wrote on another machine."""
    files = [file for file in PRETRAINED_FILES if (directory / file.file_name).is_file()]
    if not files:
        raise FileError(directory, "it has no model files; write them with `maskcount download --output-directory`")
    for file in files:
        source_path = directory / file.file_name
        _store_verified(file, _stream_file(source_path), file.path, source_path, None)
    return [file.path for file in files]


def _store_verified(
    file: PretrainedFile, chunks: Iterable[bytes], path: Path, source: Path | str, on_progress: DownloadCallback | None
) -> None:
    digest = hashlib.sha256()
    with open_atomically(path, create_parents=True) as output:
        for chunk in chunks:
            digest.update(chunk)
            output.write(chunk)
            if on_progress:
                on_progress(file.name, output.tell(), file.byte_count)
        if digest.hexdigest() != file.sha256:
            raise FileError(source, f"checksum mismatch: this copy of {file.name} is incomplete or damaged")


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stream_file(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")
    except OSError as error:
        raise FileError(path, f"cannot read: {describe_os_error(error)}") from error


def _stream_download(file: PretrainedFile) -> Iterator[bytes]:
    import huggingface_hub

    url = huggingface_hub.hf_hub_url(file.repository, file.remote_name, revision=file.revision)
    try:
        with huggingface_hub.get_session().stream("GET", url, timeout=_TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            yield from response.iter_bytes(_CHUNK_BYTES)
    except Exception as error:  # The HTTP client's exception types are not part of huggingface_hub's interface.
        raise DownloadError(
            f"cannot download {file.name} ({file.byte_count / 1e6:.0f} MB): {str(error).partition(chr(10))[0]}. "
            "Connect to the internet and try again, or run `maskcount download --output-directory DIRECTORY` on "
            "another machine and `maskcount download --from-directory DIRECTORY` on this one."
        ) from error
