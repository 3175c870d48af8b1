import numpy as np
import pytest
import torch

from maskcount.inference.config import ModelConfig
from maskcount.inference.network.density_peaks import extract_peak_masses
from maskcount.inference.network.model import CountingNetwork
from maskcount.inference.network.paper_preset import PaperHead
from maskcount.inference.queries import Query, assign_scales


def draw_blobs(centers, sigma=1.5):
    cells = np.stack(np.mgrid[:40, :40], 2)
    blobs = [np.exp(-np.square(cells - center).sum(2) / (2 * sigma**2)) for center in centers]
    return torch.tensor(sum(blob / blob.sum() for blob in blobs)).float()[None]


def test_isolated_objects_give_one_peak_each_with_their_mass():
    masses = extract_peak_masses(draw_blobs([(10, 12)]) + 0.3 * draw_blobs([(30, 25)]), 32)[0]
    assert (masses > 0.1).nonzero().tolist() == [[10, 12], [30, 25]]
    assert masses[masses > 0.1].tolist() == pytest.approx([0.99, 0.3], abs=0.01)


@pytest.mark.parametrize("object_count", [2, 3, 4])
def test_one_blob_of_overlapping_objects_gives_a_peak_per_object(object_count):
    density = draw_blobs([(20, 14 + 2.4 * index) for index in range(object_count)])
    assert (extract_peak_masses(density, 32) > 0.38).sum() == object_count


def test_model_file_without_a_working_side_keeps_its_tensors_scale_and_scores():
    config = ModelConfig.from_preset("bayesian", {"object_side": 32})
    head = CountingNetwork(config).head
    assert "scale_probe" not in head.state_dict()
    assert assign_scales([Query("ear", (), (), (), 80)], (900, 700), config) == {(1, 1): [0]}
    head.decode_density = lambda embedding: draw_blobs([(20, 18), (20, 20)])
    output = head({}, torch.zeros(1), torch.zeros(1), None)
    assert (output.mask_peaks() & (output.score_logits > 0)).nonzero().tolist() == [[0, 20, 19]]


def test_paper_model_file_without_a_working_side_keeps_its_decoder():
    names = PaperHead(32, extracts_in_rounds=False).decoders[0].state_dict()
    assert set(names) == {f"{index}.{name}" for index in (0, 2, 5, 7) for name in ("weight", "bias")}
