from contextlib import closing

from maskcount.annotation.model import Annotation
from maskcount.inference.review.contact_sheet import CropStore


def test_point_on_the_background_comes_first(tmp_path, fakes):
    records = [
        fakes.write_image(tmp_path, "a", fakes.create_annotation()),
        fakes.write_image(tmp_path, "b", fakes.create_annotation([*fakes.CENTERS[3:], (80, 215)])),
        fakes.write_image(tmp_path, "c", Annotation(fakes.IMAGE_SIZE)),
    ]
    with closing(CropStore()) as store:
        for record in records:
            store.add_image(record)
        sheet = store.create_sheet(records)
        assert len(sheet) == 25
        assert (sheet.get_crop(0).record, sheet.get_crop(0).reference.center) == (records[1], (80, 215))
        assert store.read_pixels(sheet.get_crop(0))[40, 40].max() < 200
        assert store.read_pixels(sheet.get_crop(24))[40, 40].min() > 240


def test_objects_on_and_beyond_the_border_have_crops(tmp_path, fakes):
    record = fakes.write_image(tmp_path, "a", fakes.create_annotation([(0, 0), (320, 240), (-500, 9e6)], box_count=1))
    with closing(CropStore()) as store:
        store.add_image(record)
        sheet = store.create_sheet([record])
        assert [store.read_pixels(sheet.get_crop(index)).shape for index in range(len(sheet))] == [(80, 80, 3)] * 4
        assert len(sheet.select_label("another")) == 0
