from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from maskcount.inference.config import ModelConfig
from maskcount.inference.network.backbone import Backbone
from maskcount.training.papers.feature_cache import GROUP_SIZE, FeatureCache
from maskcount.training.papers.settings import PresetSettings
from maskcount.training.papers.views import LabelledImage, ViewSampler
from maskcount.training.samples import Sample, load_samples


class MaximumBackbone(Backbone):
    """Gives every cell its image's highest pixel value."""

    def compute_mask(self, pixels, word_embeddings):
        return pixels[..., 0][:, None].float()

    def encode_masked_pixels(self, pixels, mask):
        assert torch.equal(mask, self.compute_mask(pixels, None))
        images = pixels.amax((1, 2, 3), keepdim=True).float()
        return {"last": F.interpolate(images, pixels.shape[1] // 8)}


@pytest.fixture
def make_cache(write_discs, tmp_path, monkeypatch):
    """Two directories with the same label, whose pixel values are 1 and 2."""
    for name in "12":
        write_discs(tmp_path / name / "discs.png", 0)
    read_pixels = Sample.read_pixels
    monkeypatch.setattr(Sample, "read_pixels", lambda sample: 0 * read_pixels(sample) + int(sample.group.name))
    images = [LabelledImage.from_sample(sample, "disc", 1) for sample in load_samples([tmp_path]).samples]
    sampler = ViewSampler(images, ModelConfig.from_preset("paper", {"working_side": 24, "use_augmentation": False}))
    settings = PresetSettings.for_device("paper", "cpu", 1, None, 0)
    settings = replace(settings, batch_size=4 * GROUP_SIZE, cached_tile_count=6, replay_factor=32)
    return lambda: FeatureCache(sampler, MaximumBackbone(), {}, settings)


def test_crops_get_exemplars_of_their_own_directory(make_cache):
    batches, values = make_cache().load_batches(0), set()
    for _ in range(4):
        batch = next(batches)
        groups = torch.cat([part["last"].reshape(4, -1) for part in (batch.features, batch.exemplar_features)], 1)
        assert torch.equal(groups.amin(1), groups.amax(1))
        values.update(groups[:, 0].tolist())
    assert values == {1, 2}


def test_resumed_run_gets_the_same_batch(make_cache):
    batches = make_cache().load_batches(0)
    expected = [next(batches) for _ in range(3)][-1]
    actual = next(make_cache().load_batches(2))
    assert torch.equal(actual.features["last"], expected.features["last"])
    assert torch.equal(actual.truth.centers, expected.truth.centers)


class ColorBackbone(MaximumBackbone):
    """Gives every cell the share of its pixels that have the discs' color."""

    def encode_masked_pixels(self, pixels, mask):
        assert torch.equal(mask, self.compute_mask(pixels, None))
        return {"last": F.avg_pool2d((pixels[..., 1] > 160)[:, None].float(), 4)}


def test_truth_follows_a_crop_of_a_region_of_a_tile(write_discs, tmp_path):
    write_discs(tmp_path / "discs.png", 0, (288, 288))
    image = LabelledImage.from_sample(load_samples([tmp_path]).samples[0], "disc", 1)
    sampler = ViewSampler([image], ModelConfig.from_preset("paper", {"working_side": 24, "use_augmentation": False}))
    settings = PresetSettings.for_device("paper", "cpu", 10, None, 0)
    assert settings.crop_size < settings.region_size < sampler.tile_size
    batch = next(FeatureCache(sampler, ColorBackbone(), {}, settings).load_batches(0))
    is_inside = ((batch.truth.centers >= 0) & (batch.truth.centers < settings.crop_size)).all(2)
    columns, rows = (batch.truth.centers[is_inside] // 4).long().T
    assert len(rows) > GROUP_SIZE
    assert batch.features["last"][is_inside.nonzero()[:, 0], 0, rows, columns].min() == 1
