import io
import itertools
import json

import numpy as np
import pillow_heif
import pytest
from hypothesis import strategies as st
from PIL import Image

from maskcount.annotation.dataset import find_image_records, get_image_record
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects

pillow_heif.register_heif_opener()

# EXIF orientation -> the operation that turns upright pixels into stored pixels.
STORE_OPERATIONS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


@pytest.fixture
def write_image():
    """Write an image of smooth noise that is unique to `seed`, and return its upright pixels."""

    def write(path, size=(96, 64), seed=0, **options):
        noise = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)
        image = Image.fromarray(noise).resize(size, Image.Resampling.BILINEAR)
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, **options)
        return np.asarray(image)

    return write


@pytest.fixture
def write_oriented_image():
    """Write a gray image with a white spot at upright (12, 8). Return the spot's position in the stored pixels."""

    def write(path, orientation, size=(96, 64)):
        pixels = np.full((size[1], size[0], 3), 60, np.uint8)
        pixels[4:12, 8:16] = 255
        stored = np.ascontiguousarray(STORE_OPERATIONS[orientation](pixels))
        exif = Image.Exif()
        exif[274] = orientation
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(stored).save(path, exif=exif.tobytes())
        rows, columns = np.nonzero(stored[..., 0] == 255)
        return [columns.mean() + 0.5, rows.mean() + 0.5]

    return write


@pytest.fixture
def locate_spot():
    def locate(pixels):
        rows, columns = np.nonzero(np.asarray(pixels)[..., 0] > 160)
        return [columns.mean() + 0.5, rows.mean() + 0.5]

    return locate


@pytest.fixture
def write_labelme():
    """Write a file as another tool would. A shape is a dict, or a list of vertices that gets the label `berry`."""

    def write(path, shapes=(), size=(96, 64), encoding="utf-8", **keys):
        shapes = [
            shape
            if isinstance(shape, dict)
            else {"label": "berry", "points": shape, "shape_type": "point" if len(shape) == 1 else "rectangle"}
            for shape in shapes
        ]
        document = {"version": "5.2.1", "flags": {}, "shapes": shapes, "imagePath": f"{path.stem}.jpg"}
        document |= {"imageData": None, "imageWidth": size[0], "imageHeight": size[1], **keys}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document, ensure_ascii=False), encoding=encoding)
        return path

    return write


@pytest.fixture(scope="session")
def labelme_module():
    return pytest.importorskip("labelme._label_file")


@pytest.fixture(scope="session")
def encode_image():
    def encode(pixels, image_format="PNG", **options):
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, image_format, **options)
        return buffer.getvalue()

    return encode


@pytest.fixture(scope="session")
def mutate_json():
    """Return a function that replaces or deletes one value, at any depth, in a copy of a JSON document."""

    scalars = st.sampled_from([None, True, -1, 0, 1.5, 1e300, 10**400, float("nan"), "", "x", "\0", "../x", "\ud800"])
    values = st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("x"), inner), max_leaves=5
    )

    def list_slots(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from list_slots(node[key])

    def mutate(document, data):
        document = json.loads(json.dumps(document))
        container, key = data.draw(st.sampled_from(list(list_slots(document))))
        if data.draw(st.integers(0, 4)):
            container[key] = data.draw(values)
        else:
            del container[key]
        return document

    return mutate


@pytest.fixture
def add_image(tmp_path, write_image):
    """Write an annotated 96×64 image under `tmp_path / "source"`, and return its record."""
    seeds = itertools.count()

    def add(name, objects=None, status=Status.FINISHED, seed=None, size=(96, 64), exif=None, **fields):
        path = tmp_path / "source" / name
        write_image(path, size, next(seeds) if seed is None else seed, **({"exif": exif} if exif else {}))
        if objects is None:
            objects = Objects.concatenate(
                [Objects.from_boxes([10, 10, 20, 24], "berry"), Objects.from_points([[40, 30], [70, 50]], "berry")]
            )
        record = get_image_record(path)
        record.write_annotation(Annotation(size, objects, **fields).record_status(status))
        return record

    return add


@pytest.fixture(scope="session")
def read_directory():
    """Return the annotations under a directory by relative image name."""

    def read(directory):
        records = find_image_records(directory)
        return {record.image_path.relative_to(directory).as_posix(): record.read_annotation() for record in records}

    return read
