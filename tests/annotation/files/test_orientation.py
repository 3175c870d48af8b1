import pytest
from PIL import Image

from maskcount.annotation.dataset import get_image_record
from maskcount.annotation.errors import FileError
from maskcount.annotation.images import read_image, read_image_header


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_image_is_upright(tmp_path, write_oriented_image, locate_spot, orientation, suffix):
    path = tmp_path / f"a{suffix}"
    write_oriented_image(path, orientation)
    pixels = read_image(path)
    assert read_image_header(path).size == pixels.shape[1::-1] == (96, 64)
    assert locate_spot(pixels) == pytest.approx([12, 8], abs=0.5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_labelme_point_stays_on_its_object(tmp_path, write_oriented_image, write_labelme, orientation):
    write_oriented_image(tmp_path / "a.jpg", orientation)
    record = get_image_record(write_labelme(tmp_path / "a.json", [[[12, 8]]]))
    assert record.read_annotation().objects.centers.tolist() == [[12, 8]]


@pytest.mark.parametrize("size", [(96, 64), (64, 64)])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_x_anylabeling_shapes_are_moved_to_the_upright_image_once(
    tmp_path, write_oriented_image, write_labelme, labelme_module, orientation, size
):
    position = write_oriented_image(tmp_path / "a.jpg", orientation, size)
    shapes = [
        {"label": "berry", "points": [position], "shape_type": "point", "difficult": False},
        {"label": "leaf", "points": [position] * 3, "shape_type": "polygon", "difficult": False},
    ]
    stored_size = size[::-1] if orientation > 4 else size
    record = get_image_record(write_labelme(tmp_path / "a.json", shapes, stored_size, version="4.2.1"))
    for _ in range(2):
        annotation = record.read_annotation()
        assert annotation.objects.centers.tolist() == [[12, 8]]
        assert annotation.other_shapes[0]["points"] == [[12, 8]] * 3
        record.write_annotation(annotation)
    assert labelme_module.read_label_file(filename=str(record.annotation_path)).shapes[0]["points"] == [[12, 8]]


@pytest.mark.parametrize(
    ("orientation", "options"),
    [
        (3, {"version": "4.2.1", "checked": False, "maskcount": {"version": 1, "status": "draft"}}),
        (6, {"size": (64, 96), "maskcount": {"version": 1, "status": "draft"}}),
        (6, {"size": (64, 96), "shapes": [[[90, 8]]]}),
    ],
)
def test_ambiguous_coordinate_frame_is_refused(tmp_path, write_oriented_image, write_labelme, orientation, options):
    write_oriented_image(tmp_path / "a.jpg", orientation)
    with pytest.raises(FileError, match=f"EXIF orientation {orientation}"):
        get_image_record(write_labelme(tmp_path / "a.json", **options)).read_annotation()


@pytest.mark.parametrize("size", [(96, 64), (64, 64)])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_version_0_1_file_of_an_image_with_an_xmp_orientation_is_migrated_once(
    tmp_path, write_oriented_image, write_labelme, orientation, size
):
    x, y = position = write_oriented_image(tmp_path / "a.png", orientation, size)
    with Image.open(tmp_path / "a.png") as image:
        image.save(tmp_path / "b.jpg", xmp=f'<rdf:Description tiff:Orientation="{orientation}"/>'.encode())
    extension = {
        "version": 1,
        "status": "draft",
        "rejected": [{"label": "berry", "points": [[12, 8]]}],
        "checked_cells": [[10, 6, 14, 10]],
        "comments": [{"position": [12, 8], "text": "", "author": "", "time": ""}],
    }
    record = get_image_record(write_labelme(tmp_path / "b.json", [[[12, 8]]], size, maskcount=extension))
    for _ in range(2):
        annotation = record.read_annotation()
        assert annotation.objects.centers.tolist() == annotation.rejected.centers.tolist() == [position]
        assert annotation.checked_cells == ((x - 2, y - 2, x + 2, y + 2),)
        assert annotation.comments[0].position == (x, y)
        record.write_annotation(annotation)
