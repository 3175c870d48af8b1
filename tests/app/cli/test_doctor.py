from types import SimpleNamespace

import numpy as np
import torch

from maskcount.app.cli import doctor
from maskcount.inference import counter, devices


def test_doctor_counts_a_generated_image_on_the_cpu(run_maskcount, crop_bush, monkeypatch):
    monkeypatch.setattr(doctor, "generate_berry_bush", crop_bush)
    status, [row], _ = run_maskcount("doctor", "--device", "cpu")
    assert (status, row["device"], row["agreement"]) == (0, "cpu", 1)
    assert row["f1"] > 0.75
    assert torch.__version__.startswith(row["versions"]["torch"])


def test_doctor_fails_for_a_device_that_disagrees_or_crashes(run_maskcount, crop_bush, monkeypatch):
    points = crop_bush()[1].centers

    def create_counter(model_path, device, seed, on_download):
        if device == "cuda:0":
            raise RuntimeError("CUDA error: unspecified launch failure\nFor debugging consider passing ...")
        scores = np.ones(len(points)) if device == "cpu" else np.arange(len(points)) % 2
        return SimpleNamespace(propose=lambda *_: SimpleNamespace(points=points, scores=scores, threshold=0.5))

    monkeypatch.setattr(doctor, "generate_berry_bush", crop_bush)
    monkeypatch.setattr(devices, "list_device_names", lambda: ["cpu", "cuda:0", "mps"])
    monkeypatch.setattr(counter, "Counter", create_counter)
    status, rows, errors = run_maskcount("doctor")
    assert (status, [(row["device"], row["count"]) for row in rows]) == (
        1,
        [("cpu", len(points)), ("mps", len(points) // 2)],
    )
    assert errors.splitlines()[-2:] == [
        "error: cuda:0: CUDA error: unspecified launch failure",
        "error: mps disagrees with the CPU; count with --device cpu",
    ]
