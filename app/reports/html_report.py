"""The report as one self-contained HTML file, without scripts."""

from __future__ import annotations

import base64
import itertools
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from importlib import resources
from pathlib import Path

import jinja2

from ...annotation.images import Pixels
from ...annotation.palette import format_hex_color, get_label_color
from ...annotation.storage import write_atomically
from ...annotation.version import VERSION
from ...inference.batch import map_ahead
from ...inference.survey.counting import CountSetup
from ...inference.survey.groups import interleave_groups
from ...inference.survey.inspection import THREAD_COUNT
from ...inference.survey.model import ImageEntry, ImageState
from ...inference.survey.spot_check import SpotCheckResult
from ...inference.survey.statistics import list_labels, summarize_groups
from . import chart, messages
from .marked_images import draw_entry, encode_jpeg, read_reduced_pixels

MAX_PICTURE_COUNT = 36
MAX_PRINTED_ROW_COUNT = 300
"""A longer list is collapsed, so it is printed only if the reader expands it."""
_PICTURE_SIDE = 640


def write_html_report(
    path: Path,
    title: str,
    entries: Sequence[ImageEntry],
    spot_checks: Sequence[SpotCheckResult] = (),
    setup: CountSetup | None = None,
) -> None:
    """Of more than MAX_PICTURE_COUNT counted images, a random sample of every group is shown."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8"))
    counted = [entry for entry in entries if entry.state.is_counted]
    labels = list_labels(counted)
    sample = set(interleave_groups(counted)[:MAX_PICTURE_COUNT])
    pictured = [entry for entry in counted if entry in sample]
    urls = map_ahead(lambda entry: _render_picture(entry, labels), pictured, THREAD_COUNT)
    state_counts = Counter(entry.state for entry in entries)
    document = template.render(
        title=title,
        created=f"{datetime.now():%Y-%m-%d %H:%M}",
        version=VERSION,
        counted=counted,
        checked_count=state_counts[ImageState.CHECKED],
        unchecked_count=state_counts[ImageState.AUTOMATIC],
        pending=[entry for entry in entries if entry.state is ImageState.PENDING],
        left_out=[entry for entry in entries if entry.state.is_left_out],
        sections=[
            (label, format_hex_color(get_label_color(labels.index(label))), list(summaries))
            for label, summaries in itertools.groupby(summarize_groups(entries), lambda summary: summary.label)
        ],
        spot_checks=spot_checks,
        # An image that became unreadable after it was counted is in the tables only.
        pictures=[(entry, url) for entry, url in zip(pictured, urls, strict=True) if isinstance(url, str)],
        setup=setup,
        exemplars=[
            (exemplar.label, _encode_data_url(exemplar.thumbnail))
            for exemplar in (setup.exemplars if setup else ())
            if not exemplar.is_negative
        ],
        max_printed_row_count=MAX_PRINTED_ROW_COUNT,
        chart=chart,
        messages=messages,
        ImageState=ImageState,
    )
    write_atomically(path, document.encode(errors="replace"))


def _render_picture(entry: ImageEntry, labels: Sequence[str]) -> str:
    return _encode_data_url(draw_entry(read_reduced_pixels(entry, _PICTURE_SIDE), entry, labels))


def _encode_data_url(pixels: Pixels) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(pixels, quality=72)).decode()
