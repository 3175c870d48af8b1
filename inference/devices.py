"""Device selection."""

from __future__ import annotations

import logging
import os
import re
import shutil
import warnings

import torch

from ..annotation.errors import MaskCountError

# `describe_unused_gpu` says it in one line.
warnings.filterwarnings("ignore", message=r"(?s).*(CUDA capability|compute capability|cuda capability)", module="torch")


def select_device(name: str = "auto") -> torch.device:
    """Return the device for `auto`, `cpu`, `mps`, `cuda` or `cuda:INDEX`. A GPU without kernels is never selected."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise MaskCountError(f"unknown device {str(name)!r}; use auto, cpu, mps, cuda or cuda:INDEX")
    if name == "cpu" or (name == "mps" and torch.backends.mps.is_available()):
        return torch.device(name)
    indices = [index for index in _list_usable_gpus() if name in ("auto", "cuda", f"cuda:{index}")]
    if indices:
        index = indices[int(os.environ.get("LOCAL_RANK", 0)) % len(indices)]
        torch.cuda.set_device(index)
        # cuDNN's attention compiles a kernel for each input size, and tile sizes differ between images.
        torch.backends.cuda.enable_cudnn_sdp(False)
        return torch.device("cuda", index)
    notice = describe_unused_gpu()
    if name != "auto":
        advice = notice or f"Available devices: {', '.join(list_device_names())}."
        raise MaskCountError(f"device '{name}' is not available. {advice}")
    if notice:
        logging.getLogger("maskcount").warning("%s Using the CPU.", notice)
    return torch.device("cpu")


def list_device_names() -> list[str]:
    """Return the names of the devices that `select_device` accepts on this machine."""
    names = ["cpu", *(f"cuda:{index}" for index in _list_usable_gpus())]
    return [*names, "mps"] if torch.backends.mps.is_available() else names


def describe_unused_gpu() -> str | None:
    """Return why this machine's NVIDIA GPUs cannot be used, or None if there is none or one can."""
    if torch.cuda.is_available():
        if _list_usable_gpus():
            return None
        return (
            "{} is unused: PyTorch {} has no kernels for its compute capability {}.{}. See the installation page."
        ).format(torch.cuda.get_device_name(0), torch.__version__, *torch.cuda.get_device_capability(0))
    if shutil.which("nvidia-smi") is None or "CUDA_VISIBLE_DEVICES" in os.environ:
        return None
    if torch.version.cuda is None:
        return "An NVIDIA GPU is present but unused: PyTorch was installed without CUDA. See the installation page."
    return f"An NVIDIA GPU is present but unused: update its driver to one that supports CUDA {torch.version.cuda}."


def _list_usable_gpus() -> list[int]:
    return list(filter(_has_kernels, range(torch.cuda.device_count()))) if torch.cuda.is_available() else []


def _has_kernels(index: int) -> bool:
    """A binary (`sm_86`) runs on later minor versions of its major version; PTX (`compute_90`) on all later GPUs."""
    capability = torch.cuda.get_device_capability(index)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not targets or any(  # ROCm lists other names.
        capability >= (int(major), int(minor)) and (kind == "compute" or capability[0] == int(major))
        for kind, major, minor in targets
    )
