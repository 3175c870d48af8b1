"""`maskcount doctor`."""

from __future__ import annotations

import platform
import time
from importlib import metadata
from typing import Any

import numpy as np

from ...annotation.errors import MaskCountError
from ...annotation.exemplars import crop_boxes
from ...annotation.images import Pixels
from ...annotation.matching import count_matches
from ...annotation.objects import FloatArray, Objects
from ...annotation.platforms import count_usable_cpus
from ...annotation.version import VERSION
from ...training.synthetic.demo import generate_berry_bush
from .output import print_note
from .shared import SharedOptions, add_shared_options

_PACKAGES = ("torch", "numpy", "pillow", "tifffile", "pyside6-essentials")
# Half precision moves a few candidates across the threshold. A broken device misses this by far.
_MIN_AGREEMENT = 0.95


@add_shared_options
def run_command(shared: SharedOptions) -> None:
    """Count a generated image on each device, and print versions, agreement with the CPU, and speed."""
    from ...inference.devices import describe_unused_gpu, list_device_names, select_device

    device = shared.device
    names = list_device_names() if device == "auto" else list(dict.fromkeys(["cpu", str(select_device(device))]))
    versions = _collect_versions()
    if not shared.as_json:
        print(", ".join(f"{name} {version}" for name, version in versions.items()))
    if notice := describe_unused_gpu():
        print_note(notice)
    pixels, objects = generate_berry_bush(shared.seed)
    objects = Objects.from_boxes(objects.boxes, "berry")
    radius = float(np.median(objects.sides)) / 2
    with shared.open_printer("device", "name", "count", "true_count", "f1", "agreement", "seconds") as printer:
        cpu_points: FloatArray = np.zeros((0, 2))
        for name in names:
            try:
                points, details = _count_on_device(name, shared, pixels, objects)
            except RuntimeError as error:
                printer.print_failure(MaskCountError(f"{name}: {str(error).strip().partition('\n')[0]}"))
                continue
            if name == "cpu":
                cpu_points = points
            agreement = count_matches(points, cpu_points, radius).f1
            scores = {"f1": count_matches(points, objects.centers, radius).f1, "agreement": agreement}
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
    name: str, shared: SharedOptions, pixels: Pixels, objects: Objects
) -> tuple[FloatArray, dict[str, Any]]:
    """Return the counted points (N, 2), and the device's product name and time. The first run only warms it up."""
    import torch

    from ...inference.counter import Counter

    counter = Counter(shared.model, name, shared.seed, on_download=shared.on_download)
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
