"""Drawing and reshaping the polygons that include or exclude an area."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import override

import numpy as np

from ....annotation.model import Annotation
from ....annotation.regions import Region, mask_points_in_polygon
from ..canvas.viewport import Point
from .decorations import get_region_color
from .session import EditorSession, Tool
from .tools import Drag, Preview, list_corners

VERTEX_RADIUS = 8
"""In widget pixels."""


def replace_region(annotation: Annotation, index: int, region: Region | None) -> Annotation:
    """Return `annotation` with the region at `index` replaced, or removed for None."""
    regions = annotation.regions
    return replace(annotation, regions=(*regions[:index], *([region] if region else []), *regions[index + 1 :]))


def _add_region(session: EditorSession, vertices: Sequence[Point]) -> None:
    annotation, is_excluded = session.annotation, session.tool is Tool.EXCLUDE
    names = (f"{'Excluded' if is_excluded else 'Region'} {number}" for number in itertools.count(1))
    name = next(name for name in names if all(name != region.name for region in annotation.regions))
    session.apply_edit(replace(annotation, regions=(*annotation.regions, Region(name, tuple(vertices), is_excluded))))
    session.set_tool(Tool.POINT)


class _RectangleDrag(Drag):
    @override
    def move_to(self, point: Point) -> Preview:
        return Preview(list_corners(self.get_box(point)), get_region_color(self.session.tool is Tool.EXCLUDE))

    @override
    def finish(self, point: Point) -> None:
        x1, y1, x2, y2 = box = self.get_box(point)
        if min(x2 - x1, y2 - y1) >= 1:
            _add_region(self.session, list_corners(box))


class _VertexDrag(Drag):
    def __init__(self, session: EditorSession, start: Point, region_index: int, vertex_index: int) -> None:
        super().__init__(session, start)
        self._region_index = region_index
        self._vertex_index = vertex_index

    def _get_region(self, point: Point) -> Region:
        region = self.session.annotation.regions[self._region_index]
        vertices = list(region.vertices)
        vertices[self._vertex_index] = self.session.clip_point(point)
        return replace(region, vertices=tuple(vertices))

    @override
    def move_to(self, point: Point) -> Preview:
        region = self._get_region(point)
        return Preview(region.vertices, get_region_color(region.is_excluded))

    @override
    def finish(self, point: Point) -> None:
        self.session.apply_edit(replace_region(self.session.annotation, self._region_index, self._get_region(point)))


class RegionTool:
    """A `radius` is VERTEX_RADIUS in image pixels."""

    def __init__(self, session: EditorSession) -> None:
        self._session = session
        self.vertices: list[Point] = []
        """Of the polygon being drawn."""

    def start_drag(self, start: Point, radius: float) -> Drag | None:
        for region_index, region in enumerate(() if self.vertices else self._session.annotation.regions):
            for vertex_index, vertex in enumerate(region.vertices):
                if math.dist(vertex, start) <= radius:
                    return _VertexDrag(self._session, start, region_index, vertex_index)
        return None if self.vertices else _RectangleDrag(self._session, start)

    def add_vertex(self, point: Point, radius: float) -> None:
        """A click on the first vertex, or a second click on the last one, closes the polygon."""
        point = self._session.clip_point(point)
        if self.vertices and min(math.dist(point, self.vertices[0]), math.dist(point, self.vertices[-1])) <= radius:
            self.close_polygon()
        elif self._session.check_editable():
            self.vertices.append(point)

    def get_preview(self, point: Point | None) -> Preview:
        vertices = [*self.vertices, *([point] if point and self.vertices else [])]
        return Preview(vertices, get_region_color(self._session.tool is Tool.EXCLUDE))

    def close_polygon(self) -> None:
        if len(self.vertices) >= 3:
            _add_region(self._session, self.vertices)

    def delete_at(self, point: Point) -> None:
        """Remove the last vertex of the polygon being drawn, or else the newest region around `point`."""
        if self.vertices:
            self.vertices.pop()
            return
        annotation = self._session.annotation
        for index, region in reversed(list(enumerate(annotation.regions))):
            if mask_points_in_polygon(np.array([point]), region.vertices)[0]:
                self._session.apply_edit(replace_region(annotation, index, None))
                return
