import numpy as np
import pytest

from maskcount.inference.config import EXEMPLAR_CROP_SIZE, ModelConfig
from maskcount.training.papers.bayesian import assign_common_side
from maskcount.training.papers.views import LabelledImage, ViewSampler
from maskcount.training.samples import load_samples


@pytest.fixture
def make_views(write_discs, tmp_path):
    write_discs(tmp_path / "discs.png", 0, (192, 120))
    image = LabelledImage.from_sample(load_samples([tmp_path]).samples[0], "disc", 1)

    def sample_views(**settings):
        sampler = ViewSampler([image], ModelConfig.from_preset("paper", settings))
        return [sampler.make_view(np.random.default_rng(seed), 96) for seed in range(30)]

    return sample_views


def is_yellow(color):
    return color[0] > 130 and color[1] > 110 and color[2] < 0.8 * color[0]


@pytest.mark.parametrize("working_side", [12, 32])
@pytest.mark.parametrize("use_augmentation", [True, False])
def test_truth_and_exemplars_follow_the_pixels(make_views, monkeypatch, working_side, use_augmentation):
    monkeypatch.setattr("maskcount.training.papers.views.jitter_appearance", lambda pixels, rng: pixels)
    colors = []
    for view in make_views(working_side=working_side, use_augmentation=use_augmentation):
        centers = view.truth.centers[0].numpy()
        columns, rows = centers[((centers >= 0) & (centers < 96)).all(axis=1)].astype(int).T
        colors += [
            *view.pixels[rows, columns],
            *view.exemplar_crops[:, EXEMPLAR_CROP_SIZE // 2, EXEMPLAR_CROP_SIZE // 2],
        ]
        assert 1 / 1.3 <= view.truth.sides[0] / working_side <= 1.3
        np.testing.assert_allclose(view.exemplar_sizes, view.truth.sides.item(), rtol=1e-5)
        (left, top), (right, bottom) = (view.truth.extents[0].numpy() + np.array([[-2], [2]])).clip(0).astype(int)
        border = view.pixels.copy()
        border[top:bottom, left:right] = 0
        assert border.mean() < 4 < view.pixels.mean() / 4
    assert len(colors) > 60
    assert all(map(is_yellow, colors))


def test_only_augmentation_gives_new_views(make_views):
    def count_distinct_views(use_augmentation):
        return len({view.pixels.tobytes() for view in make_views(working_side=16, use_augmentation=use_augmentation)})

    assert (count_distinct_views(True), count_distinct_views(False)) == (30, 6)


def test_common_side_follows_the_image_size_unless_the_field_of_view_differs(write_discs, tmp_path):
    for name, size in zip("abcde", [96, 96, 96, 192, 480], strict=True):
        write_discs(tmp_path / f"{name}.png", 0, (size, size))
    images = [
        LabelledImage(sample, "disc", np.zeros((0, 2)), np.zeros((0, 4)), side)
        for sample, side in zip(load_samples([tmp_path]).samples, [12, 16, 20, 32, 10], strict=True)
    ]
    assert [image.object_side for image in assign_common_side(images)] == pytest.approx([16, 16, 16, 32, 17])
