"""How results are phrased, so that the window and the reports agree."""

from __future__ import annotations

from datetime import date

from ...annotation.errors import format_quantity as format_quantity
from ...annotation.sizes import PIXEL_UNIT, SCALE_CAVEAT
from ...inference.survey.model import Counts, ImageEntry, ImageState
from ...inference.survey.sizes import SizeDistribution
from ...inference.survey.statistics import GroupSummary
from ...inference.survey.totals import Estimate
from ...inference.survey.yields import YieldEstimate
from ...inference.uncertainty import CountEstimate

STATE_TITLES = {
    ImageState.CHECKED: "Checked by a person",
    ImageState.IMPORTED: "Imported",
    ImageState.AUTOMATIC: "Not checked",
    ImageState.PENDING: "Not counted yet",
    ImageState.FAILED: "Failed",
    ImageState.DUPLICATE: "Duplicate",
    ImageState.EXCLUDED: "Left out",
}
RANGE_EXPLANATION = (
    "The total and the mean use every check that a person made, also in other groups; “uncorrected” is the plain sum "
    "of the images. A likely range holds the true value about 9 times out of 10. Only visible objects are counted."
)
SPREAD_EXPLANATION = "Each dot is an image, the line is the mean and the band is its likely range."
YIELD_ASSUMPTIONS = (
    "The yield assumes that the photographed plants are a random choice of the group, that a plant's images were "
    "taken one after another and show no object twice, and that no object falls or is thinned before the harvest."
)
VISIBLE_ONLY = "visible fruit only"
_MAX_LABELS_WITH_ZEROS = 3


def describe_time_left(seconds: float) -> str:
    if seconds < 55:
        return f"about {max(5 * round(seconds / 5), 5)} seconds left"
    if seconds < 5400:
        return f"about {format_quantity(round(seconds / 60), 'minute')} left"
    return f"about {format_quantity(round(seconds / 3600), 'hour')} left"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def format_visit(visit: date | None) -> str:
    return visit.isoformat() if visit else "No date"


def format_estimate(estimate: CountEstimate) -> str:
    """Return "412 (380–450)", or "412" for an exact count."""
    return f"{estimate.count:,}" + ("" if estimate.low == estimate.high else f" ({estimate.low:,}–{estimate.high:,})")


def format_interval(estimate: Estimate) -> str:
    return "–".join(map(format_number, estimate.interval)) if estimate.interval else "needs 2 images"


def format_yield(estimate: Estimate | None) -> str:
    """Return "41,200 (35,000–47,400)": three significant digits, which is more than a yield is accurate to."""
    if estimate is None:
        return ""
    value, *bounds = (f"{float(f'{number:.3g}'):,.12g}" for number in (estimate.value, *(estimate.interval or ())))
    if not bounds:
        return f"{value} (needs 2 plants)"
    return value if bounds[0] == bounds[1] else f"{value} ({bounds[0]}–{bounds[1]})"


def describe_yield_basis(estimate: YieldEstimate) -> str:
    calibration = estimate.calibration
    if calibration is None:
        return VISIBLE_ONLY
    origin = f" on {calibration.visit}" if calibration.visit else ""
    return (
        f"× {calibration.ratio:.2f} for hidden fruit, from {format_quantity(calibration.plant_count, 'plant')}{origin}"
    )


def describe_planting(estimate: YieldEstimate) -> str:
    planting = estimate.planting
    weight = f", {planting.object_grams:g} g each" if planting.object_grams else ""
    return f"{format_quantity(planting.plant_count, 'plant')}, images per plant: {planting.images_per_plant:g}{weight}"


def describe_yield_errors(estimate: YieldEstimate) -> str:
    return ", ".join(f"{source} ±{error:.0%}" for source, error in estimate.relative_errors.items())


def format_size_range(distribution: SizeDistribution) -> str:
    low, _, high = distribution.percentiles
    return f"{low:,.4g}–{high:,.4g} {distribution.unit}" if high < 1 else f"{low:,.1f}–{high:,.1f} {distribution.unit}"


def format_median_size(distribution: SizeDistribution) -> str:
    return f"{distribution.median:{'.3g' if distribution.median < 1 else ',.1f'}} {distribution.unit}"


def describe_sizes(unit: str) -> str:
    definition = "An object's size is the square root of its box's width times its height."
    if unit == PIXEL_UNIT:
        return f"{definition} For real units, open an image and draw a line of known length. {SCALE_CAVEAT}"
    return f"{definition} {SCALE_CAVEAT} Images without a scale are left out."


def select_listed_counts(entry: ImageEntry) -> Counts:
    """Return the counts worth showing: of many labels, only those that occur in the image."""
    has_few_labels = len(entry.counts) <= _MAX_LABELS_WITH_ZEROS
    return {label: count for label, count in entry.counts.items() if count.estimate.count or has_few_labels}


def describe_counts(entry: ImageEntry) -> str:
    texts = [f"{label}: {format_estimate(count.estimate)}" for label, count in select_listed_counts(entry).items()]
    return ", ".join(texts) or ("0" if entry.state.is_counted else "")


def describe_state(entry: ImageEntry) -> str:
    if square_count := len(entry.measurement.checked_cells):
        return f"{format_quantity(square_count, 'square')} checked" if entry.is_open else "Every square checked"
    return f"Checked by {entry.checked_by}" if entry.checked_by else STATE_TITLES[entry.state]


def describe_checks(summary: GroupSummary) -> str:
    texts = [
        format_quantity(count, noun)
        for count, noun in ((summary.checked_count, "image"), (summary.square_count, "square"))
        if count
    ]
    if summary.imported_count:
        texts.append(f"{summary.imported_count:,} imported")
    return ", ".join(texts) or "none"


def format_image_count(summary: GroupSummary) -> str:
    """Return "12", or "12 of 30" while images of the group wait to be counted."""
    image_count = len(summary.counts)
    return f"{image_count:,}" + (f" of {image_count + summary.pending_count:,}" if summary.pending_count else "")
