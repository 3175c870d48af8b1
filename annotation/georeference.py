"""The position of an orthomosaic on the map, from its GeoTIFF tags or its world file."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import FileError
from .images import read_image_header
from .storage import read_text
from .tiff import get_flipped_axes, open_tiff_file

if TYPE_CHECKING:
    from pyproj import Transformer

type Feature = tuple[Sequence[float], Mapping[str, Any]]
"""A point's longitude and latitude, and its properties."""

_USER_DEFINED_CODE = 32767
_GEOGRAPHIC_MODEL = 2
_PIXEL_IS_POINT = 2
_METER_CODE = 9001
_MAX_SIDECAR_BYTES = 64 * 1024


@dataclass(frozen=True, eq=False)
class Georeference:
    transform: NDArray[np.float64]
    """(2, 3) affine matrix from upright pixels, whose origin is the top left corner, to map coordinates."""
    image_size: tuple[int, int]
    crs: str | None = None
    """The coordinate reference system of the map coordinates, as `EPSG:32633` or as WKT."""
    is_metric: bool = False
    """Whether the map coordinates are meters, which a file with a custom `crs` can state."""

    @property
    def epsg(self) -> int | None:
        return int(self.crs[5:]) if self.crs and self.crs.startswith("EPSG:") else None

    @cached_property
    def pixel_size(self) -> float | None:
        """Ground meters per pixel at the image's center. Map units can differ: Web Mercator's double at 60° north."""
        positions = self.locate_points(np.divide(self.image_size, 2) + np.array([(0, 0), (1, 0), (0, 1)]))
        if positions is None:
            return math.sqrt(abs(np.linalg.det(self.transform[:, :2]))) if self.is_metric else None
        from pyproj import Geod

        width, height = Geod(ellps="WGS84").line_lengths(*positions[[1, 0, 2]].T)
        return math.sqrt(width * height)

    def map_points(self, points: ArrayLike) -> NDArray[np.float64]:
        """Return the (N, 2) map coordinates of (N, 2) `points` in pixels."""
        return np.asarray(np.reshape(points, (-1, 2)) @ self.transform[:, :2].T + self.transform[:, 2], np.float64)

    def locate_points(self, points: ArrayLike) -> NDArray[np.float64] | None:
        """Return the (N, 2) WGS 84 longitudes and latitudes of `points` in pixels, or None if `crs` gives none."""
        if self._transformer is None:
            return None
        positions = np.column_stack(self._transformer.transform(*self.map_points(points).T))
        return positions if (np.abs(positions) <= (360, 90)).all() else None

    def list_features(self, points: ArrayLike, properties: Sequence[Mapping[str, Any]]) -> list[Feature]:
        """Return (N, 2) `points` in pixels as features. Their `properties` gain `map_x` and `map_y` in `crs`.

        If `crs` is unknown, the geometry has those map coordinates too, and the user assigns the CRS in their GIS.
        """
        map_points, positions = self.map_points(points).round(9), self.locate_points(points)
        rows = zip(
            (map_points if positions is None else positions).tolist(), map_points.tolist(), properties, strict=True
        )
        return [(position, {**values, "map_x": x, "map_y": y}) for position, (x, y), values in rows]

    @cached_property
    def _transformer(self) -> Transformer | None:
        if self.crs is None:
            return None
        from pyproj import Transformer
        from pyproj.exceptions import ProjError

        try:
            return Transformer.from_crs(self.crs, "EPSG:4326", always_xy=True)
        except ProjError:
            return None


def read_georeference(path: Path) -> Georeference | None:
    """Return the georeference of the image in `path`, or None if it has none or cannot be read."""
    try:
        with open_tiff_file(path) as tiff:
            keys = (tiff and tiff.pages.first.geotiff_tags) or {}
            transform = _parse_geotiff_transform(keys)
            crs = _parse_geotiff_crs(keys)
        if transform is None and (world_text := _read_sidecar(path, _list_world_file_suffixes(path))):
            # A world file lists the matrix by columns, and refers to the center of the first pixel.
            transform = _move_origin_to_corner(np.array(world_text.split(), float).reshape(3, 2).T)
        if transform is None or not np.isfinite(transform).all() or not np.linalg.det(transform[:, :2]):
            return None
        header = read_image_header(path)
        crs = crs or _read_sidecar(path, [".prj"])
    except (FileError, ValueError):
        return None
    transform = transform @ _compute_storage_transform(header.orientation, header.size)
    return Georeference(transform, header.size, crs, keys.get("ProjLinearUnitsGeoKey") == _METER_CODE)


def encode_geojson(features: Iterable[Feature]) -> bytes:
    """Return a FeatureCollection (RFC 7946) of points."""
    values = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": [round(float(degrees), 9) for degrees in position]},
            "properties": dict(properties),
        }
        for position, properties in features
    ]
    return json.dumps({"type": "FeatureCollection", "features": values}).encode()


def _parse_geotiff_transform(keys: Mapping[str, Any]) -> NDArray[np.float64] | None:
    if "ModelTransformation" in keys:
        transform = np.array(keys["ModelTransformation"], float)[:2, [0, 1, 3]]
    elif "ModelPixelScale" in keys and "ModelTiepoint" in keys:
        column, row, _, x, y, _ = np.ravel(keys["ModelTiepoint"])[:6]
        scale_x, scale_y = keys["ModelPixelScale"][:2]
        transform = np.array([[scale_x, 0, x - column * scale_x], [0, -scale_y, y + row * scale_y]], float)
    else:
        return None
    return _move_origin_to_corner(transform) if keys.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT else transform


def _parse_geotiff_crs(keys: Mapping[str, Any]) -> str | None:
    is_geographic = keys.get("GTModelTypeGeoKey") == _GEOGRAPHIC_MODEL
    code = int(keys.get("GeographicTypeGeoKey" if is_geographic else "ProjectedCSTypeGeoKey", 0))
    if 0 < code < _USER_DEFINED_CODE:
        return f"EPSG:{code}"
    # ArcGIS writes a CRS without a code as WKT.
    return str(keys.get("PCSCitationGeoKey")).partition("ESRI PE String = ")[2] or None


def _move_origin_to_corner(transform: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert a `transform` whose origin is the center of the first pixel."""
    return np.asarray(transform @ [[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]], np.float64)


def _compute_storage_transform(orientation: int, size: tuple[int, int]) -> NDArray[np.float64]:
    """Return the (3, 3) matrix from upright pixels of an image of upright `size` to its stored pixels."""
    is_flipped = get_flipped_axes(orientation)
    matrix = np.diag([*np.where(is_flipped, -1.0, 1.0), 1.0])
    matrix[:2, 2] = np.where(is_flipped, size, 0)
    return matrix[[1, 0, 2]] if orientation > 4 else matrix


def _list_world_file_suffixes(path: Path) -> list[str]:
    """`a.tif` has `a.tfw`, `a.tifw` or `a.wld`."""
    return [f"{path.suffix[:2]}{path.suffix[-1:]}w", f"{path.suffix}w", ".wld"] if path.suffix else []


def _read_sidecar(path: Path, suffixes: Iterable[str]) -> str | None:
    stem = os.path.splitext(path)[0]  # noqa: PTH122 (every image is probed, and strings are faster)
    for suffix in suffixes:
        for name in (stem + suffix.lower(), stem + suffix.upper()):
            if os.access(name, os.F_OK):
                return read_text(Path(name), _MAX_SIDECAR_BYTES)
    return None
