"""`maskcount doctor`."""

from __future__ import annotations

import platform
import time
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...annotation.errors import MaskCountError
from ...annotation.exemplars import crop_boxes
from ...annotation.matching import match_points
from ...annotation.objects import FloatArray, Objects
from ...annotation.platforms import count_usable_cpus
from ...annotation.version import VERSION
from ...training.synthetic.demo import generate_berry_bush
from .downloads import show_downloads
from .options import DeviceOption, JsonOption, ModelOption, SeedOption
from .output import ResultPrinter, print_note

if TYPE_CHECKING:
    from ...annotation.images import Pixels

_PACKAGES = ("torch", "numpy", "pillow", "tifffile", "pyside6-essentials")
# Half precision moves a few candidates across the threshold. A broken device misses this by far.
_MIN_AGREEMENT = 0.95


def run_command(
    model: ModelOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Count a generated image on each device, and print versions, agreement with the CPU, and speed."""
    from ...inference.devices import describe_unused_gpu, list_device_names, select_device

    names = list_device_names() if device == "auto" else list(dict.fromkeys(["cpu", str(select_device(device))]))
    versions = _collect_versions()
    if not as_json:
        print(", ".join(f"{name} {version}" for name, version in versions.items()))
    if notice := describe_unused_gpu():
        print_note(notice)
    pixels, objects = generate_berry_bush(seed)
    objects = Objects.from_boxes(objects.boxes, "berry")
    radius = float(np.median(objects.sides)) / 2
    columns = ["device", "name", "count", "true_count", "f1", "agreement", "seconds"]
    with ResultPrinter(columns, as_json=as_json) as printer:
        cpu_points: FloatArray = np.zeros((0, 2))
        for name in names:
            try:
                points, details = _count_on_device(name, model, seed, pixels, objects)
            except RuntimeError as error:
                printer.print_failure(MaskCountError(f"{name}: {str(error).strip().partition('\n')[0]}"))
                continue
            if name == "cpu":
                cpu_points = points
            agreement = _compute_f1(points, cpu_points, radius)
            scores = {"f1": _compute_f1(points, objects.centers, radius), "agreement": agreement}
            counts = {"count": len(points), "true_count": len(objects)}
            printer.print_row({"device": name, **counts, **scores, **details, "versions": versions})
            if agreement < _MIN_AGREEMENT:
                printer.print_failure(MaskCountError(f"{name} disagrees with the CPU; count with --device cpu"))


def _collect_versions() -> dict[str, str]:
    import torch

    versions = {"maskcount": VERSION, "python": platform.python_version(), "system": platform.platform()}
    versions |= {name: metadata.version(name) for name in _PACKAGES if any(metadata.distributions(name=name))}
    return versions | {"cuda": torch.version.cuda or "none"}


def _count_on_device(
    name: str, model_path: Path | None, seed: int, pixels: Pixels, objects: Objects
) -> tuple[FloatArray, dict[str, Any]]:
    """Return the counted points (N, 2), and the device's product name and time. The first run only warms it up."""
    import torch

    from ...inference.counter import Counter

    with show_downloads() as on_download:
        counter = Counter(model_path, name, seed, on_download=on_download)
    exemplars = crop_boxes(pixels, objects[np.argsort(-objects.sides)[:3]])
    counter.propose(pixels, exemplars)
    start_time = time.perf_counter()
    proposal = counter.propose(pixels, exemplars)
    seconds = time.perf_counter() - start_time
    product_name = {
        "cpu": f"{count_usable_cpus()} CPUs, {torch.backends.cpu.get_cpu_capability()}",
        "mps": "Apple GPU",
    }.get(name) or torch.cuda.get_device_name(name)
    return proposal.points[proposal.scores >= proposal.threshold], {"name": product_name, "seconds": seconds}


def _compute_f1(points: FloatArray, reference_points: FloatArray, radius: float) -> float:
    point_count = len(points) + len(reference_points)
    return 2 * len(match_points(points, reference_points, radius)[0]) / point_count if point_count else 1.0
