"""Drawing and reshaping the polygons that include or exclude an area."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ....annotation.model import Annotation
from ....annotation.objects import list_corners
from ....annotation.regions import Region, mask_points_in_polygon
from ..canvas.viewport import Box, Point
from .decorations import get_region_color
from .session import EditorSession, Tool
from .tools import Drag, Preview, drag_box, span_clipped_box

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


def _drag_rectangle(session: EditorSession, start: Point) -> Drag:
    def add_rectangle(box: Box) -> None:
        if min(box[2] - box[0], box[3] - box[1]) >= 1:
            _add_region(session, list_corners(box))

    color = get_region_color(session.tool is Tool.EXCLUDE)
    return drag_box(partial(span_clipped_box, session, start), color, add_rectangle)


def _drag_vertex(session: EditorSession, region_index: int, vertex_index: int) -> Drag:
    region = session.annotation.regions[region_index]

    def move_vertex(point: Point) -> Region:
        vertices = list(region.vertices)
        vertices[vertex_index] = session.clip_point(point)
        return replace(region, vertices=tuple(vertices))

    return Drag(
        lambda point: Preview(move_vertex(point).vertices, get_region_color(region.is_excluded)),
        lambda point: session.apply_edit(replace_region(session.annotation, region_index, move_vertex(point))),
    )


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
                    return _drag_vertex(self._session, region_index, vertex_index)
        return None if self.vertices else _drag_rectangle(self._session, start)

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
