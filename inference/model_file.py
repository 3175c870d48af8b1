"""Model files: safetensors with the trained tensors and a `ModelInfo` header. Nothing is unpickled."""

from __future__ import annotations

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from ..annotation.errors import FileError
from ..annotation.storage import write_atomically
from .model_info import SHIPPED_MODEL_PATH, ModelInfo, read_model_info
from .network.model import CountingNetwork
from .pretrained import DownloadCallback, fetch_pretrained_file, list_required_files


def save_model(path: Path, network: CountingNetwork, info: ModelInfo) -> None:
    """Write the matrices in float16. Vectors stay float32, since a batch variance can underflow."""
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    write_atomically(path, save(tensors, info.encode_metadata()), create_parents=True)


def load_model(path: Path | None, on_download: DownloadCallback | None = None) -> tuple[CountingNetwork, ModelInfo]:
    """Return the float32 network on the CPU, in evaluation mode. `path` defaults to the shipped model."""
    path = path or SHIPPED_MODEL_PATH
    info = read_model_info(path)
    for file in list_required_files(info.config):
        fetch_pretrained_file(file, on_download)
    try:
        tensors = load_file(path)
        if not all(torch.isfinite(tensor).all() for tensor in tensors.values()):
            raise FileError(path, "corrupt model file: it has weights that are not finite")
        network = CountingNetwork(info.config)
        network.load_state_dict(tensors)
    except (SafetensorError, RuntimeError, TypeError, ValueError) as error:
        raise FileError(path, "corrupt model file: its tensors do not match its configuration") from error
    return network.eval(), info
