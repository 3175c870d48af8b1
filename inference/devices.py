"""Device selection."""

from __future__ import annotations

import os
import shutil

import torch

from ..annotation.errors import MaskCountError


def select_device(name: str = "auto") -> torch.device:
    """Return the device for `auto`, `cpu`, `cuda` or `mps`."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and torch.cuda.is_available():
        index = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        torch.cuda.set_device(index)
        # cuDNN's attention compiles a kernel for each input size, and tile sizes differ between images.
        torch.backends.cuda.enable_cudnn_sdp(False)
        return torch.device("cuda", index)
    if name == "cpu" or (name == "mps" and torch.backends.mps.is_available()):
        return torch.device(name)
    raise MaskCountError(f"device '{name}' is not available. {describe_unused_gpu() or 'Use --device cpu.'}")


def describe_unused_gpu() -> str | None:
    """Return why an NVIDIA GPU in this machine cannot be used, or None if there is none or it can."""
    if torch.cuda.is_available() or shutil.which("nvidia-smi") is None:
        return None
    if torch.version.cuda is None:
        return "An NVIDIA GPU is present but unused: PyTorch was installed without CUDA. See the installation page."
    return f"An NVIDIA GPU is present but unused: update its driver to one that supports CUDA {torch.version.cuda}."
