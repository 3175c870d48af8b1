import numpy as np
import pytest
import torch

from maskcount.inference.network.density_peaks import extract_peak_masses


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
