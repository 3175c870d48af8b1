import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from maskcount.annotation.errors import ExemplarError
from maskcount.inference.config import ModelConfig
from maskcount.inference.decoding import LabelMaps, crop_mask_tiles
from maskcount.inference.tiling import TileGrid, select_scale


@given(
    width=st.integers(1, 400),
    height=st.integers(1, 400),
    padding=st.sampled_from([0, 16, 32]),
    pads_border=st.booleans(),
)
def test_kept_regions_tile_the_image_exactly(width, height, padding, pads_border):
    pixels = np.random.default_rng(0).integers(1, 256, (height, width, 3), np.uint8)
    grid = TileGrid.fit_image((width, height), 128, padding, pads_border=pads_border)
    assert all(length <= 128 and length % 16 == 0 for length in grid.tile_size)
    stitched = np.zeros((height + 128, width + 128, 3), int)
    for origin, start, stop in zip(grid.origins, *grid.get_kept_regions(grid.origins), strict=True):
        (left, top), (right, bottom) = start - origin + padding, stop - origin + padding
        stitched[start[1] : stop[1], start[0] : stop[0]] += grid.crop_tile(pixels, origin)[top:bottom, left:right]
    np.testing.assert_array_equal(stitched[:height, :width], pixels)
    assert stitched.sum() == pixels.sum(dtype=int)


@pytest.mark.parametrize("pads_border", [True, False])
def test_stitched_density_ignores_the_padding(pads_border):
    grid = TileGrid.fit_image((256, 128), 128, 32, pads_border=pads_border)
    maps = LabelMaps(grid, (512, 256), 20)
    maps.add_tiles(torch.ones(len(grid.origins), 16, 16, 4), grid.origins)
    assert maps.density.sum() == 256 * 128 / 64
    assert (maps.sizes == 2).all()


def test_mask_tiles_line_up_with_the_image():
    grid, mask = TileGrid.fit_image((256, 128), 128, 32), torch.rand(16, 32)
    tile = crop_mask_tiles(mask, grid, [(64, 64)])[0, 0]
    torch.testing.assert_close(tile[4:12, 4:12] + 0.5, mask[8:16, 8:16], atol=1e-5, rtol=0)


def test_scale_is_quantized_and_limited():
    assert select_scale((4000, 3000), 32.5, ModelConfig()) == select_scale((4000, 3000), 33.5, ModelConfig())
    with pytest.raises(ExemplarError, match="too small"):
        select_scale((15000, 15000), 3, ModelConfig())
