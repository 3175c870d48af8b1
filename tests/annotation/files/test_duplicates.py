import numpy as np
from PIL import Image, ImageEnhance

from maskcount.annotation.dataset import find_image_records
from maskcount.annotation.duplicates import compute_image_fingerprint, group_duplicates, group_linked_indices


def group_directory(directory):
    return group_duplicates([compute_image_fingerprint(record) for record in find_image_records(directory)])


def test_resized_and_brightened_copies_are_grouped(tmp_path, write_image):
    image = Image.fromarray(write_image(tmp_path / "0.png", (600, 400)))
    write_image(tmp_path / "1.png", (600, 400), seed=1)
    ImageEnhance.Brightness(image.resize((300, 200))).enhance(0.9).save(tmp_path / "2.jpg", quality=60)
    image.save(tmp_path / "3.tif")
    assert group_directory(tmp_path) == [[0, 2, 3]]


def test_fixed_camera_images_with_other_objects_are_not_duplicates(tmp_path, write_image):
    background = write_image(tmp_path / "0.png", (600, 400)).copy()
    background[100:115, 200:220] = 255
    Image.fromarray(background).save(tmp_path / "1.png")
    for value in (10, 200):
        Image.fromarray(np.full((40, 40), value, np.uint8)).save(tmp_path / f"blank{value}.png")
    assert group_directory(tmp_path) == []


def test_real_photographs_of_one_rig_are_not_duplicates(shared_directory):
    assert group_directory(shared_directory / "data/train/trap_insects") == []


def test_links_are_transitive():
    assert group_linked_indices(6, [(4, 5), (0, 3), (3, 5)]) == [[0, 3, 4, 5], [1], [2]]
    assert group_duplicates([]) == []
