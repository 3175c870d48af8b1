"""The report as one self-contained HTML file, without scripts."""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from ...annotation.concurrency import map_ahead
from ...annotation.images import Pixels, encode_jpeg
from ...annotation.palette import get_label_hex_color
from ...annotation.storage import write_atomically
from ...annotation.version import VERSION
from ...inference.survey.groups import interleave_groups
from ...inference.survey.model import ImageEntry, ImageState
from ...inference.survey.snapshot import SurveySnapshot
from ...inference.survey.statistics import list_yields
from . import chart_data, messages, svg_geometry
from .marked_images import draw_entry, read_reduced_pixels

MAX_PICTURE_COUNT = 36
MAX_PRINTED_ROW_COUNT = 300
"""A longer list is collapsed, so it is printed only if the reader expands it."""
_PICTURE_SIDE = 640


def write_html_report(survey: SurveySnapshot, path: Path) -> None:
    """Of more than MAX_PICTURE_COUNT counted images, a random sample of every group is shown."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"chart_data": chart_data, "messages": messages, "geometry": svg_geometry}
    counted = [entry for entry in survey.entries if entry.state.is_counted]
    sample = set(interleave_groups(counted)[:MAX_PICTURE_COUNT])
    pictured = [entry for entry in counted if entry in sample]
    urls = map_ahead(lambda entry: _render_picture(entry, survey.labels), pictured)
    document = environment.get_template("report.html.jinja").render(
        survey=survey,
        created=f"{datetime.now():%Y-%m-%d %H:%M}",
        version=VERSION,
        label_colors=[get_label_hex_color(index) for index in range(len(survey.labels))],
        yields=list_yields(survey.summaries),
        counted=counted,
        state_counts=Counter(entry.state for entry in survey.entries),
        pending=[entry for entry in survey.entries if entry.state is ImageState.PENDING],
        left_out=[entry for entry in survey.entries if entry.state.is_left_out],
        visits=sorted({summary.visit for summary in survey.summaries if summary.visit}),
        # An image that became unreadable after it was counted is in the tables only.
        pictures=[(entry, url) for entry, url in zip(pictured, urls, strict=True) if isinstance(url, str)],
        exemplars=[
            (exemplar.label, _encode_data_url(exemplar.thumbnail))
            for exemplar in survey.exemplars
            if not exemplar.is_negative
        ],
        max_printed_row_count=MAX_PRINTED_ROW_COUNT,
    )
    write_atomically(path, document.encode(errors="replace"))


def _render_picture(entry: ImageEntry, labels: Sequence[str]) -> str:
    return _encode_data_url(draw_entry(read_reduced_pixels(entry, _PICTURE_SIDE), entry, labels))


def _encode_data_url(pixels: Pixels) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(pixels, quality=72)).decode()
