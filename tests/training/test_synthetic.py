import numpy as np
import pytest
from PIL import Image, ImageDraw

from maskcount.annotation.errors import FileError
from maskcount.training.augmentation import degrade_pixels
from maskcount.training.synthetic.canvas import Canvas
from maskcount.training.synthetic.packings import sample_curved_body, sample_shelves
from maskcount.training.synthetic.pictures import list_pictures, make_picture_class
from maskcount.training.synthetic.sprites import SPRITE_SIZE

TEXTURE = np.full((SPRITE_SIZE, SPRITE_SIZE, 3), 128, np.float32)


def test_picture_class_has_the_shape_of_the_opaque_part(tmp_path):
    picture = Image.new("RGBA", (300, 200))
    ImageDraw.Draw(picture).rectangle((10, 120, 169, 159), fill=(200, 40, 40, 255))
    picture.save(tmp_path / "bar.PNG")
    (tmp_path / "notes.txt").write_text("not a picture")
    [path] = list_pictures(tmp_path)
    aspect_ratios = []
    for seed in range(9):
        kind, canvas = make_picture_class(np.random.default_rng(seed), path, TEXTURE), Canvas(np.zeros((200, 200, 3)))
        size = 40 * kind.stretches[0], 40 / kind.stretches[0]
        canvas.draw_sprite(kind.stages[0][0], np.array([100.0, 100.0]), size, label="bar")
        [(left, top, right, bottom)] = canvas.collect_objects().boxes
        aspect_ratios.append((right - left) / (bottom - top))
    assert np.median(aspect_ratios) == pytest.approx(4, rel=0.3)


def test_unusable_pictures_are_named(tmp_path):
    with pytest.raises(FileError, match="no PNG or WebP"):
        list_pictures(tmp_path)
    (tmp_path / "broken.png").write_bytes(b"broken")
    with pytest.raises(FileError, match=r"broken\.png"):
        list_pictures(tmp_path)


@pytest.mark.parametrize("seed", range(5))
def test_objects_on_a_curved_body_narrow_toward_its_outline(seed):
    body, *objects = sample_curved_body(np.random.default_rng(seed), (576, 576), 30)
    offsets = np.abs([(item.center - body.center) @ (np.cos(body.angle), np.sin(body.angle)) for item in objects])
    assert not body.is_object
    assert offsets.max() < body.size[0] / 2
    assert np.corrcoef(offsets, [item.size[0] for item in objects])[0, 1] < -0.3


@pytest.mark.parametrize("seed", range(5))
def test_neighbors_on_a_shelf_touch(seed):
    items = list(sample_shelves(np.random.default_rng(seed), (576, 576), 30))
    centers, widths = np.array([item.center for item in items]), np.array([item.size[0] for item in items])
    distances = np.linalg.norm(np.diff(centers, axis=0), axis=1)
    assert np.median(distances / (widths[1:] + widths[:-1]) * 2) == pytest.approx(1, abs=0.25)


def test_degradation_keeps_objects_in_position():
    pixels = np.zeros((96, 160, 3), np.uint8)
    pixels[40:56, 100:116] = 255
    results = [degrade_pixels(pixels, np.random.default_rng(seed)) for seed in range(60)]
    assert 3 < sum(not np.array_equal(result, pixels) for result in results) < 25
    for result in results:
        rows, columns = np.nonzero(result[..., 0] > (int(result.min()) + int(result.max())) / 2)
        assert (rows.mean(), columns.mean()) == pytest.approx((47.5, 107.5), abs=2)
