import json

import numpy as np
import pyproj
import pytest
import tifffile
from PIL import Image

from maskcount.annotation.georeference import encode_geojson, read_georeference
from maskcount.annotation.images import read_image
from maskcount.annotation.metadata import read_capture_metadata

# In UTM zone 33 north, easting 500,000 is the meridian of 15° east, and this northing is 45° north.
NORTHING = 4982950.4
UTM_KEYS = {1024: 1, 3072: 32633}


def write_geotiff(path, keys=UTM_KEYS, origin=(500_000, NORTHING), scale=(0.02, 0.02), samples=None, tags=None):
    directory = [1, 1, 0, len(keys), *(value for key in sorted(keys) for value in (key, 0, 1, keys[key]))]
    position_tags = [(33550, "d", 3, (*scale, 0)), (33922, "d", 6, (0, 0, 0, *origin, 0))] if origin else []
    tags = [(34735, "H", len(directory), directory), *position_tags, *(tags or [])]
    tifffile.imwrite(path, np.zeros((60, 80), np.float32) if samples is None else samples, extratags=tags)
    return read_georeference(path)


def test_points_get_map_and_geographic_coordinates(tmp_path):
    georeference = write_geotiff(tmp_path / "a.tif")
    assert (georeference.epsg, georeference.pixel_size) == (32633, pytest.approx(0.02, rel=1e-3))
    content = encode_geojson(georeference.list_features([(0, 0), (50, 25)], [{"label": "maize"}] * 2))
    first, second = json.loads(content)["features"]
    assert first["geometry"]["coordinates"] == pytest.approx([15, 45], abs=1e-7)
    assert second["properties"] == {"label": "maize", "map_x": 500_001, "map_y": pytest.approx(NORTHING - 0.5)}
    assert json.loads(encode_geojson(georeference.list_features(np.zeros((0, 2)), [])))["features"] == []


@pytest.mark.parametrize(
    ("keys", "origin", "scale", "expected"),
    [
        ({1024: 2, 2048: 4326}, (10, 60), (2e-7, 1e-7), 0.01115),
        ({1024: 1, 3072: 3857}, (0, 8_399_738), (0.04, 0.04), 0.02),
        ({1024: 1, 3072: 2227}, (6_500_000, 2_000_000), (0.1, 0.1), 0.03048),
        ({1024: 1, 2048: 4326, 3072: 32767, 3076: 9001}, (0, 0), (0.05, 0.05), 0.05),
        ({1024: 1, 3072: 32767}, (0, 0), (0.05, 0.05), None),
    ],
    ids=["degrees", "web mercator", "feet", "custom in meters", "custom"],
)
def test_pixel_size_is_in_ground_meters(tmp_path, keys, origin, scale, expected):
    pixel_size = write_geotiff(tmp_path / "a.tif", keys, origin, scale).pixel_size
    assert pixel_size == (expected and pytest.approx(expected, rel=0.005))


def test_arcgis_crs_is_read_from_its_citation(tmp_path):
    citation = f"ESRI PE String = {pyproj.CRS(32633).to_wkt('WKT1_ESRI')}|"
    directory = (1, 1, 0, 3, 1024, 0, 1, 32767, 2048, 0, 1, 4326, 3073, 34737, len(citation), 0)
    position_tags = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 500_000, NORTHING, 0))]
    tags = [(34735, "H", 16, directory), (34737, "s", 0, citation), *position_tags]
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((60, 80), np.uint8), extratags=tags)
    assert read_georeference(tmp_path / "a.tif").locate_points([(0, 0)])[0] == pytest.approx([15, 45], abs=1e-7)


def test_rotated_transform_with_its_origin_at_a_pixel_center(tmp_path):
    matrix = (0, 2, 0, 100, 2, 0, 0, 200, 0, 0, 0, 0, 0, 0, 0, 1)
    georeference = write_geotiff(tmp_path / "a.tif", UTM_KEYS | {1025: 2}, None, tags=[(34264, "d", 16, matrix)])
    assert georeference.map_points([(0.5, 0.5), (1.5, 0.5)]).tolist() == [[100, 200], [100, 202]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_does_not_move_an_object_on_the_map(tmp_path, orientation):
    samples = np.zeros((60, 80), np.uint8)
    samples[10, 20] = 255
    georeference = write_geotiff(tmp_path / "a.tif", UTM_KEYS, (0, 0), (1, 1), samples, [(274, "H", 1, orientation)])
    point = np.argwhere(read_image(tmp_path / "a.tif")[..., 0])[:, ::-1] + 0.5
    assert georeference.map_points(point).tolist() == [[20.5, -10.5]]


def test_world_file_and_projection_file_locate_a_jpeg(tmp_path):
    Image.new("RGB", (80, 60)).save(tmp_path / "a.jpg")
    assert read_georeference(tmp_path / "a.jpg") is None
    (tmp_path / "a.jgw").write_bytes(f"2\r\n0\r\n0\r\n-2\r\n500001\r\n{NORTHING - 1}\r\n".encode())
    assert read_georeference(tmp_path / "a.jpg").locate_points([(0, 0)]) is None
    (tmp_path / "a.prj").write_text("+proj=utm +zone=33 +datum=WGS84")
    assert read_georeference(tmp_path / "a.jpg").locate_points([(0, 0)])[0] == pytest.approx([15, 45], abs=1e-7)
    (tmp_path / "a.jgw").write_text("not numbers")
    assert read_georeference(tmp_path / "a.jpg") is None


def test_capture_metadata_of_an_orthomosaic_has_its_center_and_date(tmp_path):
    samples = np.zeros((60, 80, 3), np.uint16)
    write_geotiff(tmp_path / "a.tif", samples=samples, tags=[(306, "s", 0, "2026:06:14 09:30:00")])
    metadata = read_capture_metadata(tmp_path / "a.tif")
    assert metadata.date.isoformat() == "2026-06-14"
    assert (metadata.longitude, metadata.latitude) == pytest.approx((15.0000101, 44.9999946), abs=1e-7)
