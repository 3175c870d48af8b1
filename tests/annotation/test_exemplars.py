import json

import numpy as np
import pytest
from PIL import Image

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.errors import ExemplarError, FileError
from maskcount.annotation.exemplars import crop_exemplars, read_exemplars, write_exemplar_set
from maskcount.annotation.model import Annotation
from maskcount.annotation.objects import Objects

PIXELS = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)


def create_annotation(boxes, **fields):
    return Annotation((300, 200), Objects.from_boxes(boxes, "berry"), **fields)


def test_crop_holds_the_box_and_a_large_box_is_reduced():
    border, large = crop_exemplars(PIXELS, create_annotation([[-5, 10, 20, 30], [50, 50, 146, 146]]))
    assert np.array_equal(border.thumbnail, PIXELS[10:30, :20])
    assert (large.source_side, large.box) == (96, (25, 25, 73, 73))


def test_only_the_first_20_boxes_of_a_label_are_used():
    assert len(crop_exemplars(PIXELS, create_annotation([[x, 0, x + 5, 5] for x in range(25)]))) == 20


@pytest.mark.parametrize(
    ("box", "cause"),
    [([5, 5, 5, 30], "side of 0.0 px"), ([400, 5, 420, 30], "outside the 300×200 image"), ([0, 0, 290, 2], "longer")],
)
def test_bad_box_in_a_reference_file_is_named(tmp_path, box, cause):
    with pytest.raises(ExemplarError, match=cause):
        crop_exemplars(PIXELS, create_annotation([box]))
    Image.fromarray(PIXELS).save(tmp_path / "a.bmp")
    get_image_record(tmp_path / "a.bmp").write_annotation(create_annotation([box]))
    with pytest.raises(FileError, match=rf"a\.json: .*{cause}"):
        read_exemplars(tmp_path / "a.json")


def test_exemplar_set_is_lossless(tmp_path):
    annotation = create_annotation([[10, 10, 20, 22]], rejected=Objects.from_boxes([50, 50, 60, 60], "berry"))
    exemplars = crop_exemplars(PIXELS, annotation)
    write_exemplar_set(tmp_path / "set.json", exemplars)
    loaded = read_exemplars(tmp_path / "set.json")
    assert [exemplar.is_negative for exemplar in loaded] == [False, True]
    for actual, expected in zip(loaded, exemplars, strict=True):
        assert np.array_equal(actual.pixels, expected.pixels)
        assert (actual.label, actual.box, actual.source_side) == (expected.label, expected.box, expected.source_side)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"maskcount_exemplar_set": 2}, "update MaskCount"),
        ({"maskcount_exemplar_set": 1, "exemplars": [{}]}, "malformed exemplar"),
        ({"maskcount_exemplar_set": 1, "exemplars": []}, "no rectangles"),
    ],
)
def test_bad_exemplar_set_is_refused(tmp_path, document, cause):
    (tmp_path / "set.json").write_text(json.dumps(document))
    with pytest.raises(FileError, match=cause):
        read_exemplars(tmp_path / "set.json")
