import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from maskcount.annotation import images
from maskcount.annotation.errors import FileError
from maskcount.annotation.images import read_image, read_image_header

COLOR = np.random.default_rng(0).integers(0, 6, (24, 32, 3), np.uint8) * 51
GRAY = COLOR[..., 0]


def encode_png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("rgba.png", "RGBA", {}),
        ("palette.png", "P", {"transparency": 0}),
        ("cmyk.tif", "CMYK", {}),
        ("lzw.TIFF", "RGB", {"compression": "tiff_lzw"}),
        ("png.jpg", "RGB", {"format": "PNG"}),
        ("scan.bmp", "RGB", {}),
        ("a.webp", "RGB", {"lossless": True}),
    ],
)
def test_lossless_variant_gives_the_same_pixels(tmp_path, name, mode, options):
    Image.fromarray(COLOR).convert(mode, dither=Image.Dither.NONE).save(tmp_path / name, **options)
    assert np.array_equal(read_image(tmp_path / name), COLOR)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("IMG.JPG", "RGB", {"progressive": True}),
        ("cmyk.jpg", "CMYK", {}),
        ("IMG.HEIC", "RGB", {}),
        ("drone.jpg", "RGB", {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("corrupt_exif.jpg", "RGB", {"exif": b"Exif\0\0not a TIFF header"}),
    ],
)
def test_lossy_variant_gives_nearly_the_same_pixels(tmp_path, write_image, name, mode, options):
    expected = write_image(tmp_path / "clean.png", (384, 256))
    Image.fromarray(expected).convert(mode).save(tmp_path / name, quality=95, **options)
    assert np.abs(read_image(tmp_path / name) - expected.astype(int)).mean() < 6


@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize("factor", [1, 4, 16, 256, 257])
@pytest.mark.parametrize("pixels", [COLOR, np.dstack([GRAY] * 3)], ids=["color", "gray"])
def test_16_bit_image_gives_the_8_bit_pixels(tmp_path, pixels, factor, suffix):
    samples = pixels[..., ::-1] if pixels is COLOR else GRAY
    cv2.imwrite(str(tmp_path / f"a{suffix}"), samples.astype(np.uint16) * factor)
    assert np.array_equal(read_image(tmp_path / f"a{suffix}"), pixels)


@pytest.mark.parametrize("samples", [GRAY, (GRAY / 255).astype(np.float32), GRAY.astype(np.float32)])
def test_gray_and_float_images_give_three_equal_channels(tmp_path, samples):
    Image.fromarray(samples).save(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif"), np.dstack([GRAY] * 3))


def test_png_orientation_after_the_pixel_data_is_applied(tmp_path, encode_image):
    exif = Image.Exif()
    exif[274] = 6
    content = encode_image(COLOR)
    (tmp_path / "a.png").write_bytes(content[:-12] + encode_png_chunk(b"eXIf", exif.tobytes()[6:]) + content[-12:])
    assert read_image_header(tmp_path / "a.png").size == (24, 32)
    assert np.array_equal(read_image(tmp_path / "a.png"), np.rot90(COLOR, -1))


def test_9000_pixel_square_image_opens(tmp_path):
    Image.new("L", (9000, 9000), 90).save(tmp_path / "a.jpg")
    pixels = read_image(tmp_path / "a.jpg")
    assert (pixels.shape, pixels[-1, -1].tolist()) == ((9000, 9000, 3), [90] * 3)
    assert read_image(tmp_path / "a.jpg", min_side=256).shape == (1125, 1125, 3)


def test_image_past_a_limit_is_refused_from_its_header(tmp_path, encode_image, monkeypatch):
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0))
    content = encode_image(COLOR)
    (tmp_path / "a.png").write_bytes(content[:8] + header + content[33:])
    with pytest.raises(FileError, match="20000×20000 exceeds the limit"):
        read_image(tmp_path / "a.png")
    monkeypatch.setattr(images, "MAX_IMAGE_FILE_BYTES", 10)
    with pytest.raises(FileError, match="limit of 10 bytes"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".heic", ".tif", ".webp"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.8])
def test_truncated_image_is_named_in_one_line(tmp_path, write_image, suffix, fraction):
    path = tmp_path / f"a{suffix}"
    write_image(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    with pytest.raises(FileError, match=rf"a\{suffix}: [^\n]+\Z"):
        read_image(path)


def test_raw_file_preview_is_not_taken_for_the_photograph(tmp_path):
    Image.fromarray(COLOR).save(tmp_path / "a.dng", "TIFF", tiffinfo={254: 1})
    with pytest.raises(FileError, match="raw file"):
        read_image(tmp_path / "a.dng")


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    image_format=st.sampled_from(["JPEG", "PNG", "TIFF", "WEBP", "BMP"]),
    edits=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_corrupt_image_gives_pixels_or_a_file_error(tmp_path, monkeypatch, encode_image, image_format, edits):
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 100_000)
    exif = Image.Exif()
    exif[274] = 6
    content = bytearray(encode_image(COLOR, image_format, exif=exif.tobytes()))
    for index, value in edits:
        content[index] = value
    (tmp_path / "a.jpg").write_bytes(content)
    try:
        pixels = read_image(tmp_path / "a.jpg")
    except FileError:
        return
    assert pixels.shape == (*read_image_header(tmp_path / "a.jpg").size[::-1], 3)


@pytest.mark.parametrize("channel_count", [3, 4])
@pytest.mark.parametrize("factor", [16, 64])
def test_16_bit_png_with_alpha_or_a_hot_pixel_gives_the_8_bit_pixels(tmp_path, channel_count, factor):
    samples = np.dstack([COLOR[..., ::-1].astype(np.uint16) * factor, np.full((24, 32), 65535, np.uint16)])
    samples[0, 0] = 60_000
    cv2.imwrite(str(tmp_path / "a.png"), samples[..., :channel_count])
    assert np.array_equal(read_image(tmp_path / "a.png")[1:], COLOR[1:])


@pytest.mark.parametrize("trailer", [b"", bytes(5000), b"\0\0\x01\x0aImage_UTC_Data\xff\xc0\x00\x01\xff\x31SEFT"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_without_end_marker_opens_unless_pixels_are_missing(tmp_path, write_image, options, trailer):
    path = tmp_path / "a.jpg"
    write_image(path, (384, 256), **options)
    content, expected = path.read_bytes(), read_image(path)
    path.write_bytes(content[:-2] + trailer)
    assert np.array_equal(read_image(path), expected)
    path.write_bytes(content[: content.index(b"\xff\xd4") if "restart_marker_rows" in options else len(content) // 2])
    with pytest.raises(FileError, match="truncated"):
        read_image(path)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize("has_exif", [False, True])
def test_xmp_orientation_gives_the_size_that_labelme_expects(tmp_path, write_image, suffix, has_exif):
    label_file = pytest.importorskip("labelme._label_file")
    xmp, exif, text = '<rdf:Description tiff:Orientation="6"/>', Image.Exif(), PngInfo()
    exif[271] = "camera"
    text.add_itxt("XML:com.adobe.xmp", xmp)
    path = tmp_path / f"a{suffix}"
    write_image(path, xmp=xmp.encode(), pnginfo=text, **({"exif": exif.tobytes()} if has_exif else {}))
    expected_size = Image.open(io.BytesIO(label_file.read_image_file(filename=str(path)))).size
    assert read_image_header(path).size == read_image(path).shape[1::-1] == expected_size
