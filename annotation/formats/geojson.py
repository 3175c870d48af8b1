"""GeoJSON export: the objects of georeferenced images as points on a map."""

from __future__ import annotations

from collections.abc import Sequence

from ..georeference import encode_geojson, read_georeference
from .samples import SIZE_COLUMNS, Sample
from .writer import DatasetWriter


class GeojsonWriter(DatasetWriter):
    """It writes no images, and names the source images."""

    file_suffix = ".geojson"
    has_sizes = True
    is_training_data = False
    needs_unique_stems = False

    @classmethod
    def explain_omission(cls, sample: Sample) -> str | None:
        return None if read_georeference(sample.record.image_path) else "neither a GeoTIFF nor beside a world file"

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        features, notes = [], []
        for sample in samples:
            georeference, objects = read_georeference(sample.record.image_path), sample.annotation.objects
            assert georeference is not None
            rows = zip(objects.labels.tolist(), objects.centers.round(3).tolist(), sample.list_sizes(), strict=True)
            image = {"image": sample.name, "status": sample.annotation.status, "epsg": georeference.epsg}
            properties = [
                {"label": label, **image, "x": x, "y": y, **dict(zip(SIZE_COLUMNS, size, strict=True))}
                for label, (x, y), size in rows
            ]
            features += georeference.list_features(objects.centers, properties)
            if georeference.locate_points([0, 0]) is None:
                notes.append(f"{sample.name} names no known coordinate system: assign it to the layer in your GIS.")
        self.output.write_file(self.output.file_name or "objects.geojson", [encode_geojson(features)])
        return notes
