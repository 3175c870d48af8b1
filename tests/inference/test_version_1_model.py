"""Release 0.1.0 fine-tuned this model on generated images, and wrote the points that it counted with it."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import maskcount
from maskcount.inference.config import ModelConfig
from maskcount.inference.model_file import load_model, save_model
from maskcount.inference.model_info import read_model_info
from maskcount.training.scratch import create_network

DIRECTORY = Path(__file__).with_name("version_1_model")
MODEL_PATH = DIRECTORY / "model.safetensors"
EXPECTED = json.loads((DIRECTORY / "points.json").read_text())


@pytest.fixture(scope="module")
def version_1_counter():
    return maskcount.Counter(MODEL_PATH, "cpu")


@pytest.mark.parametrize("setting", ["with_boxes", "with_stored_exemplars"])
def test_fine_tuned_model_counts_as_it_did(version_1_counter, setting):
    boxes = {"berry": EXPECTED["boxes"]} if setting == "with_boxes" else None
    result = maskcount.count_image(DIRECTORY / "image.jpg", boxes, counter=version_1_counter)
    np.testing.assert_allclose(sorted(result.get_points().tolist()), EXPECTED[setting], atol=0.3)


def test_saving_it_again_keeps_its_configuration(tmp_path):
    network, info = load_model(MODEL_PATH)
    save_model(tmp_path / "model.safetensors", network, info)
    assert read_model_info(tmp_path / "model.safetensors").config == info.config
    assert (info.config.needs_clip, info.labels, len(info.exemplars)) == (True, ("berry",), 3)


@torch.no_grad()
def test_added_parts_start_without_any_effect():
    pixels = torch.randint(256, (1, 160, 160, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    outputs = []
    for network in load_model(MODEL_PATH)[0], create_network(ModelConfig(predicts_mask=False), 0, MODEL_PATH).eval():
        features, head = network.backbone(pixels), network.head
        reference = head.compute_reference(features, torch.tensor([[[30.0, 20.0]]]), torch.tensor([True]))
        outputs.append(head(features, head.embed_features(features), torch.zeros(1, 1, 20, 20), reference))
    torch.testing.assert_close(outputs[1].score_logits, outputs[0].score_logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(outputs[1].log_sizes, outputs[0].log_sizes, atol=1e-3, rtol=0)
