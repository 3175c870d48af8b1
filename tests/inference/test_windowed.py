import json

import cv2
import numpy as np
import pytest
import tifffile
from scipy.spatial import KDTree

from maskcount.annotation import tiff
from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.errors import FileError, OperationCancelledError
from maskcount.annotation.exemplars import crop_boxes
from maskcount.annotation.images import open_raster
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects, make_square_boxes
from maskcount.annotation.proposal import Proposal
from maskcount.inference import windowed
from maskcount.inference.config import ModelConfig
from maskcount.inference.windowed import propose_in_blocks


class BlobCounter:
    """Finds the white blobs of a block, with position noise that differs between blocks."""

    config = ModelConfig()
    exemplars = ()

    def __init__(self):
        self.block_sizes = []

    def propose(self, pixels, exemplars, carried_exemplars, **options):
        self.block_sizes.append(pixels.shape[1::-1])
        side = (exemplars or carried_exemplars)[0].source_side
        is_blob = (pixels[..., 0] > 128).astype(np.uint8)
        _, _, statistics, centers = cv2.connectedComponentsWithStats(is_blob)
        count, random = len(centers) - 1, np.random.default_rng(len(self.block_sizes))
        return Proposal(
            image_size=pixels.shape[1::-1],
            labels=("plant",),
            object_sides=(side,),
            points=centers[1:] + 0.5 + random.uniform(-0.08, 0.08, (count, 2)) * side,
            scores=random.uniform(0.6, 1, count),
            label_indices=np.zeros(count, int),
            sizes=statistics[1:, 2:4].astype(float),
            descriptors=np.ones((count, 4)) / 2,
            score_samples=np.ones((count, 2)),
            density_maps=is_blob[None] / side**2,
            background_mask=1.0 - is_blob,
            size_maps=np.full((1, 4, 4, 2), side),
            warnings=("everywhere", *(["first block"] if len(self.block_sizes) == 1 else [])),
        )


@pytest.fixture
def write_field(tmp_path, monkeypatch):
    """Return a function that writes square plants on a jittered grid, with nodata in the right half."""
    monkeypatch.setattr(tiff, "MAX_DECODED_TIFF_PIXELS", 1000)
    monkeypatch.setattr(windowed, "_BLOCK_OBJECT_SIDES", 16)
    monkeypatch.setattr(windowed, "_MIN_READ_OBJECT_SIDE", 8)

    def write_plants(side=8):
        grid = np.mgrid[2:40:2, 2:49:2].reshape(2, -1).T * side
        centers = grid + np.random.default_rng(0).integers(-1, 2, grid.shape) * side // 4
        pixels = np.zeros((50 * side, 80 * side, 3), np.uint8)
        for x, y in centers - side // 2:
            pixels[y : y + side, x : x + side] = 255
        tifffile.imwrite(tmp_path / "field.tif", pixels, tile=(64, 64), compression="zlib")
        image = open_raster(tmp_path / "field.tif")
        boxes = Objects.from_boxes(make_square_boxes(centers[:3].astype(float), np.full(3, side)), "plant")
        return image, centers, crop_boxes(image, boxes)

    return write_plants


@pytest.mark.parametrize("side", [8, 32])
def test_every_object_is_counted_once_and_nodata_blocks_are_skipped(write_field, side):
    image, centers, exemplars = write_field(side)
    counter = BlobCounter()
    proposal = propose_in_blocks(counter, image, exemplars)
    distances, rows = KDTree(proposal.points).query(centers)
    assert len(proposal) == len(set(rows)) == len(centers)
    assert distances.max() < 0.15 * side
    assert counter.block_sizes == [(128, 128)] * 25  # Of 40 blocks.
    assert (proposal.image_size, proposal.object_sides, proposal.progress) == (image.size, pytest.approx((side,)), 1)
    assert proposal.sizes == pytest.approx(side)
    assert proposal.estimate_sizes(centers[:1], "plant") == pytest.approx(side)
    assert proposal.density_maps.sum() == pytest.approx(len(centers), rel=0.01)
    assert proposal.background_mask.mean() == pytest.approx(1 - len(centers) / 4000, abs=0.01)
    assert proposal.warnings == ("everywhere",)


def test_carried_exemplars_count_at_full_resolution(write_field):
    image, centers, exemplars = write_field(16)
    counter = BlobCounter()
    assert len(propose_in_blocks(counter, image, (), exemplars)) == len(centers)
    assert counter.block_sizes[0] == (256, 256)


def test_viewport_is_counted_first_and_counting_can_be_cancelled(write_field):
    image, _, exemplars = write_field()
    reports = []
    with pytest.raises(OperationCancelledError):
        propose_in_blocks(
            BlobCounter(),
            image,
            exemplars,
            viewport=(0, 0, 50, 50),
            on_progress=reports.append,
            is_cancelled=reports.copy,
        )
    assert reports[0].progress == 1 / 40
    assert 0 < reports[0].points.max() < 85


def test_image_without_data_is_refused(write_field, tmp_path):
    exemplars = write_field()[2]
    tifffile.imwrite(tmp_path / "empty.tif", np.full((200, 200, 3), (9, 8, 7), np.uint8), tile=(64, 64))
    with pytest.raises(FileError, match="has no data"):
        propose_in_blocks(BlobCounter(), open_raster(tmp_path / "empty.tif"), exemplars)


def test_count_command_writes_the_points_of_an_orthomosaic_in_map_coordinates(
    tmp_path, monkeypatch, crop_bush, run_maskcount
):
    monkeypatch.setattr(tiff, "MAX_DECODED_TIFF_PIXELS", 1000)
    pixels, objects = crop_bush()
    tags = [
        (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633)),
        (33550, "d", 3, (0.01, 0.01, 0)),
        (33922, "d", 6, (0, 0, 0, 500_000, 5_000_000, 0)),
    ]
    tifffile.imwrite(tmp_path / "a.tif", pixels.astype(np.uint16) * 16, tile=(64, 64), extratags=tags)
    record = get_image_record(tmp_path / "a.tif")
    record.write_annotation(Annotation((320, 240), objects[:3], status=Status.DRAFT))
    status, [row], _ = run_maskcount("count", record.image_path, "--output-directory", tmp_path / "out")
    assert (status, row["count"]) == (0, pytest.approx(len(objects), rel=0.3))
    features = json.loads((tmp_path / "out/a.geojson").read_bytes())["features"]
    map_points = [(feature["properties"]["map_x"], feature["properties"]["map_y"]) for feature in features]
    assert map_points == pytest.approx(np.multiply(row["points"], (0.01, -0.01)) + np.array([5e5, 5e6]), abs=1e-3)
