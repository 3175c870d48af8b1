import io

import numpy as np
import pytest
import tifffile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from maskcount.annotation import tiff
from maskcount.annotation.errors import FileError
from maskcount.annotation.images import open_raster, read_image, read_image_header
from maskcount.annotation.tiff_levels import SegmentReader

NOISE = np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8)
COLOR = np.asarray(Image.fromarray(NOISE).resize((200, 150), Image.Resampling.BICUBIC))
GRAY = COLOR[..., 0]
GRAY_AS_RGB = np.dstack([GRAY] * 3)
REFLECTANCE = (COLOR / 255).astype(np.float32)
GEOTIFF_TAGS = [(34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633))]
TILES = {"tile": (32, 48)}


def scale_samples(pixels, bit_depth):
    return pixels.astype(np.uint16) << (bit_depth - 8)


def replace_samples(samples, index, value):
    samples = samples.copy()
    samples[index] = value
    return samples


def append_bands(samples, *values):
    return np.dstack([samples, *(np.full(samples.shape[:2], value, samples.dtype) for value in values)])


def measure_error(pixels, expected):
    assert pixels.shape == expected.shape
    return np.abs(pixels - expected.astype(int)).mean()


@pytest.fixture
def write_tiff(tmp_path):
    def write_samples(samples, **options):
        tifffile.imwrite(tmp_path / "a.tif", samples, **options)
        return tmp_path / "a.tif"

    return write_samples


@pytest.fixture
def windowed_reading(monkeypatch):
    monkeypatch.setattr(tiff, "MAX_DECODED_TIFF_PIXELS", 1000)
    monkeypatch.setattr(tiff, "_MAX_OVERVIEW_PIXELS", 2000)
    monkeypatch.setattr(tiff, "_CHUNK_SIDE", 64)


BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
PLANES = {"photometric": "minisblack", "planarconfig": "separate"}
VARIANTS = {
    "12-bit RGBA": (append_bands(scale_samples(COLOR, 12), 65535), {"photometric": "rgb"}),
    "RGB and near infrared": (
        append_bands(scale_samples(COLOR, 12), 30000),
        {"photometric": "rgb", "extrasamples": [0]},
    ),
    "alpha of zero": (append_bands(COLOR, 0), {"photometric": "rgb"}),
    "14-bit RGB": (scale_samples(COLOR, 14), {}),
    "packed 12-bit": (scale_samples(COLOR, 12), {"bitspersample": 12}),
    "big-endian BigTIFF": (scale_samples(COLOR, 16), {"byteorder": ">", "bigtiff": True}),
    "signed": (scale_samples(COLOR, 12).astype(np.int16), {"photometric": "rgb"}),
    "32-bit": (scale_samples(COLOR, 16).astype(np.uint32), {"photometric": "rgb"}),
    "float16": (REFLECTANCE.astype(np.float16), {"photometric": "rgb"}),
    "float32 with predictor": (REFLECTANCE, {"photometric": "rgb", "compression": "zlib", "predictor": True}),
    "float64 up to 255": (COLOR.astype(np.float64), {"photometric": "rgb"}),
    "three bands": (COLOR, BANDS),
    "five bands": (append_bands(scale_samples(COLOR, 16), 1, 2), BANDS),
    "five planes": (np.moveaxis(append_bands(REFLECTANCE, 9, 9), 2, 0), PLANES),
    "five tiled planes": (np.moveaxis(append_bands(COLOR, 9, 9), 2, 0), PLANES | TILES),
    "one page per row": (append_bands(COLOR, 9, 9), {"photometric": "minisblack"}),
    "ImageJ channels": (np.moveaxis(scale_samples(COLOR, 12), 2, 0), {"imagej": True, "metadata": {"axes": "CYX"}}),
    "time series": (np.stack([COLOR, ~COLOR]), {"photometric": "rgb"}),
    "strips of one row": (COLOR, {"rowsperstrip": 1, "compression": "packbits"}),
    **{name: (COLOR, {"compression": name} | TILES) for name in ("lzw", "zlib", "zstd", "lzma", "lerc", "jpeg2000")},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_gives_the_8_bit_pixels(write_tiff, name):
    samples, options = VARIANTS[name]
    path = write_tiff(samples, **options)
    assert read_image_header(path).size == (200, 150)
    assert np.abs(read_image(path) - COLOR.astype(int)).max() <= 1


@pytest.mark.parametrize("compression", ["jpeg", "webp"])
def test_lossy_tiles_give_nearly_the_same_pixels(write_tiff, compression):
    assert measure_error(read_image(write_tiff(COLOR, compression=compression, **TILES)), COLOR) < 4


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("1", None), ("P", "tiff_lzw"), ("LA", None), ("YCbCr", "jpeg"), ("RGB", "jpeg"), ("L", "jpeg")],
)
def test_libtiff_variant_gives_the_pixels_that_pillow_decodes(tmp_path, mode, compression):
    Image.fromarray(COLOR).convert(mode).save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as image:
        assert measure_error(read_image(tmp_path / "a.tif"), np.asarray(image.convert("RGB"))) < 1


def test_min_is_white_is_inverted(write_tiff):
    assert np.array_equal(read_image(write_tiff(~scale_samples(GRAY, 16), photometric="miniswhite")), GRAY_AS_RGB)


def test_bands_are_selected_by_their_gdal_names(write_tiff):
    names = ["Blue", "Green", "Red", "NIR", "Red edge"]
    items = "".join(f'<Item name="DESCRIPTION" sample="{i}" role="description">{n}</Item>' for i, n in enumerate(names))
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>")]
    assert np.array_equal(read_image(write_tiff(append_bands(COLOR[..., ::-1], 1, 2), extratags=tags, **BANDS)), COLOR)


@pytest.mark.parametrize("index", [np.s_[0, 0], np.s_[:50]], ids=["one pixel", "border"])
@pytest.mark.parametrize(
    ("samples", "value"),
    [
        (scale_samples(GRAY, 12), 65535),
        (scale_samples(GRAY, 12).astype(np.int16), -32768),
        *((REFLECTANCE[..., 0], value) for value in (1.02, -1, -9999, -3.4e38, 3.4e38, 65535, np.nan, np.inf)),
    ],
)
def test_outliers_and_undeclared_nodata_do_not_change_other_pixels(write_tiff, samples, value, index):
    pixels = read_image(write_tiff(replace_samples(samples, index, value)))
    assert np.abs(pixels - GRAY_AS_RGB.astype(int))[50:].max() <= 1


def test_declared_nodata_does_not_change_other_pixels(write_tiff):
    samples = replace_samples(scale_samples(GRAY, 10), np.s_[:50], 9999)
    assert np.array_equal(read_image(write_tiff(samples, extratags=[(42113, "s", 0, "9999")]))[50:], GRAY_AS_RGB[50:])


@pytest.mark.parametrize(
    "samples",
    [
        GRAY.astype(np.uint16) * 4 + 29000,
        REFLECTANCE[..., 0] * 15 + 18,
        REFLECTANCE[..., 0] * 2 - 1,
        REFLECTANCE[..., 0] * 0.12,
    ],
    ids=["centikelvin", "celsius", "vegetation index", "dark reflectance"],
)
def test_samples_without_a_usual_range_get_full_contrast(write_tiff, samples):
    assert measure_error(read_image(write_tiff(samples)), GRAY_AS_RGB) < 3


@pytest.mark.parametrize("value", [0, np.nan, 0.5, -7])
def test_constant_image_opens(write_tiff, value):
    assert np.ptp(read_image(write_tiff(np.full((20, 30), value, np.float32)))) == 0


def test_transparent_and_masked_pixels_of_a_geotiff_are_black(write_tiff, tmp_path):
    expected = replace_samples(COLOR, np.s_[:50], 0)
    samples = replace_samples(append_bands(COLOR, 255), np.s_[:50, :, 3], 0)
    assert np.array_equal(read_image(write_tiff(samples, extratags=GEOTIFF_TAGS)), expected)
    with tifffile.TiffWriter(tmp_path / "masked.tif") as writer:
        writer.write(COLOR, extratags=GEOTIFF_TAGS, **TILES)
        writer.write(samples[..., 3] > 0, photometric="mask", subfiletype=4, compression="zlib", **TILES)
    assert np.array_equal(read_image(tmp_path / "masked.tif"), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "options", [TILES, {"rowsperstrip": 7, "compression": "lzw"}, {}], ids=["tiles", "strips", "raw"]
)
def test_window_equals_the_slice_of_the_whole_image(write_tiff, windowed_reading, orientation, options):
    options = options | {"extratags": [(274, "H", 1, orientation)]}
    with Image.open(write_tiff(COLOR, **options)) as image:
        expected = np.asarray(image)
    path = write_tiff(scale_samples(COLOR, 12), **options)
    raster = open_raster(path)
    assert read_image_header(path).is_windowed
    assert raster.shape == expected.shape
    for window in (np.s_[:, :], np.s_[31:97, 47:141], np.s_[140:999, -3:], np.s_[5:5, 9:20]):
        assert np.array_equal(raster[window], expected[window])
    reduced = np.asarray(Image.fromarray(expected[20:140, 10:130]).reduce(2))
    assert measure_error(raster.read_window((10, 20, 130, 140), 0.5), reduced) < 1


def test_window_decodes_only_its_tiles_and_omitted_tiles_are_black(tmp_path, monkeypatch):
    tiles = (np.full((512, 512, 3), 200, np.uint8) if index in (0, 65) else None for index in range(64 * 64))
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=(32768, 32768, 3), dtype=np.uint8, tile=(512, 512), compression="zlib"
    )
    indices, read_segment = [], SegmentReader._read_segment
    monkeypatch.setattr(SegmentReader, "_read_segment", lambda *args: indices.append(args[3]) or read_segment(*args))
    assert open_raster(tmp_path / "a.tif")[511:513, 600:601].tolist() == [[[0] * 3], [[200] * 3]]
    assert indices == [1, 65]
    with pytest.raises(FileError, match="32768×32768 exceeds the limit"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("subifds", [None, 1])
def test_reduced_window_comes_from_the_overview(tmp_path, windowed_reading, subifds):
    overview = ~COLOR[::4, ::4]
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(COLOR, subifds=subifds, **TILES)
        writer.write(overview, subfiletype=1, **TILES)
    raster = open_raster(tmp_path / "a.tif")
    assert np.array_equal(raster.read_overview(), overview)
    assert measure_error(raster.read_window((0, 0, 200, 150), 0.5), COLOR[::2, ::2]) < 6
    assert read_image(tmp_path / "a.tif", min_side=15).shape == (15, 20, 3)


def test_computed_overview_is_cached_until_the_file_changes(write_tiff, windowed_reading, monkeypatch):
    path = write_tiff(COLOR, **TILES)
    overview = open_raster(path).read_overview()
    assert measure_error(overview, np.asarray(Image.fromarray(COLOR).resize((50, 38), Image.Resampling.BOX))) < 5
    with monkeypatch.context() as patch:
        patch.delattr(SegmentReader, "read_bands")
        assert np.array_equal(open_raster(path).read_overview(), overview)
    assert open_raster(write_tiff(COLOR * 0, compression="zlib", **TILES)).read_overview().max() == 0


def test_truncated_or_complex_file_is_refused_with_its_cause(write_tiff):
    path = write_tiff(COLOR, **TILES)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(FileError, match="truncated"):
        read_image_header(path)
    with pytest.raises(FileError, match="sample format 6 is not supported"):
        read_image(write_tiff(GRAY.astype(np.complex64)))


def test_strip_with_too_few_samples_is_refused(write_tiff):
    path = write_tiff(COLOR, compression="lzw", rowsperstrip=50)
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages.first.tags["StripByteCounts"].overwrite([count // 2 for count in file.pages.first.databytecounts])
    with pytest.raises(FileError, match="strip 0 has too few samples"):
        read_image(path)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from(["12-bit RGBA", "five tiled planes", "lzw", "zlib", "float32 with predictor"]),
    edits=st.lists(st.tuples(st.integers(4, 400), st.integers(0, 255)), min_size=1, max_size=4),
)
def test_corrupt_file_gives_pixels_or_a_file_error(tmp_path, monkeypatch, name, edits):
    monkeypatch.setattr(tiff, "MAX_TIFF_PIXELS", 100_000)
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, VARIANTS[name][0], **VARIANTS[name][1])
    content = bytearray(buffer.getvalue())
    for index, value in edits:
        content[index] = value
    (tmp_path / "a.tif").write_bytes(content)
    try:
        pixels = read_image(tmp_path / "a.tif")
    except FileError as error:
        assert "\n" not in str(error)
        return
    assert pixels.shape == (*read_image_header(tmp_path / "a.tif").size[::-1], 3)
