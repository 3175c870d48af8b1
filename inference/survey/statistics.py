"""The results per group, visit and label. Visits are never summed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime

import numpy as np

from ...annotation.objects import FloatArray
from ...annotation.sequences import group_items
from ..uncertainty import CountEstimate, sum_estimates
from .groups import split_by_group, split_by_visit
from .model import ImageEntry, ImageState
from .settings import SurveySettings
from .sizes import SizeDistribution, choose_size_unit, summarize_sizes
from .totals import CorrectedCounts, Estimate, estimate_mean
from .yields import PickedCalibration, YieldEstimate, calibrate_picked_plants, estimate_yield

ALL_GROUPS_TITLE = "All groups"
ALL_LABELS_TITLE = "All objects"


@dataclass(frozen=True, eq=False)
class GroupSummary:
    group: str | None
    """None for all groups of the visit together."""
    visit: date | None
    label: str
    entries: Sequence[ImageEntry]
    """The images in which `label` is counted, in capture order."""
    counts: FloatArray
    """Their corrected counts."""
    pending_count: int
    total: CountEstimate
    """The best total, which every check has corrected."""
    mean: Estimate
    uncorrected_total: CountEstimate
    """The sum of the images' own counts."""
    uncorrected_mean: Estimate
    share: float | None
    """Of the objects of all labels in `entries`. None if there is no object or no other label."""
    sizes: SizeDistribution | None
    yield_estimate: YieldEstimate | None

    @property
    def title(self) -> str:
        return ALL_GROUPS_TITLE if self.group is None else self.group

    @property
    def checked_count(self) -> int:
        return sum(entry.state is ImageState.CHECKED for entry in self.entries)

    @property
    def imported_count(self) -> int:
        return sum(entry.state is ImageState.IMPORTED for entry in self.entries)

    @property
    def square_count(self) -> int:
        return sum(len(entry.measurement.checked_cells) for entry in self.entries)

    @property
    def time_range(self) -> tuple[datetime, datetime] | None:
        times = [entry.capture.time for entry in self.entries if entry.capture.time]
        return (min(times), max(times)) if times else None


def list_counted_labels(entries: Sequence[ImageEntry]) -> list[str]:
    return list(dict.fromkeys(label for entry in entries for label in entry.counts))


def summarize_groups(
    entries: Sequence[ImageEntry], corrections: Mapping[str, CorrectedCounts], settings: SurveySettings
) -> list[GroupSummary]:
    """Return, by label and then by visit, a summary per group with counts and, if there are several, one for all."""
    unit = choose_size_unit(entries)
    all_label_counts = {entry.name: 0.0 for entry in entries}
    for corrected in corrections.values():
        for entry, value in zip(corrected.entries, corrected.values.tolist(), strict=True):
            all_label_counts[entry.name] += value
    calibrations = _calibrate_groups(entries, all_label_counts, settings)

    def summarize_group(label: str, group: str | None, members: Sequence[ImageEntry]) -> GroupSummary:
        corrected, visit = corrections[label], members[0].visit
        counted = [entry for entry in members if label in entry.counts]
        counted.sort(key=lambda entry: entry.capture.time or datetime.min)
        estimates = [entry.counts[label].estimate for entry in counted]
        counts, total = corrected.get_values(counted), corrected.estimate_total(counted)
        uncorrected_total = sum_estimates(estimates)
        all_label_total = sum(all_label_counts[entry.name] for entry in counted)
        has_share = all_label_total > 0 and len(list_counted_labels(counted)) > 1
        planting = None if group is None else settings.plantings.get(group)
        calibration = _select_calibration(calibrations.get(group or "", []), visit)
        return GroupSummary(
            group=group,
            visit=visit,
            label=label,
            entries=counted,
            counts=counts,
            pending_count=sum(entry.state is ImageState.PENDING for entry in members),
            total=total,
            mean=estimate_mean(counts, total),
            uncorrected_total=uncorrected_total,
            uncorrected_mean=estimate_mean(np.array([part.count for part in estimates], float), uncorrected_total),
            share=float(counts.sum()) / all_label_total if has_share else None,
            sizes=summarize_sizes(counted, label, unit),
            yield_estimate=estimate_yield(counts, total, planting, calibration, visit) if planting else None,
        )

    visits = [(members, split_by_group(members)) for members in split_by_visit(entries).values()]
    summaries = []
    for label in corrections:
        for members, groups in visits:
            counted_groups = [group for group in groups if any(label in entry.counts for entry in groups[group])]
            summaries += [summarize_group(label, group, groups[group]) for group in counted_groups]
            if len(counted_groups) > 1:
                summaries.append(summarize_group(label, None, members))
    return summaries


def list_yields(summaries: Sequence[GroupSummary]) -> list[GroupSummary]:
    """Return the summaries that have a yield, by group and visit.

    Labels that are counted in the same images are preceded by their sum, of which only the yield is meaningful.
    """
    rows = []
    for first, *others in group_items(summaries, lambda summary: (summary.group, summary.visit)).values():
        if (estimate := first.yield_estimate) is None:
            continue
        if others and all(other.entries == first.entries for other in others):
            counts = sum((other.counts for other in others), first.counts)
            total = sum_estimates(part.total for part in (first, *others))
            combined = estimate_yield(counts, total, estimate.planting, estimate.calibration, first.visit)
            rows.append(replace(first, label=ALL_LABELS_TITLE, yield_estimate=combined))
        rows += [first, *others]
    return rows


def _calibrate_groups(
    entries: Sequence[ImageEntry], counts: Mapping[str, float], settings: SurveySettings
) -> dict[str, list[PickedCalibration]]:
    """Return group -> one calibration per visit with picked plants. A plant is used if all its images are counted."""
    counted = {entry.digest: entry for entry in entries if entry.state.is_counted}
    plants: dict[tuple[str, date | None], list[tuple[int, float]]] = {}
    for plant in settings.picked_plants:
        images = [counted[digest] for digest in plant.digests if digest in counted]
        if images and len(images) == len(plant.digests) and (planting := settings.plantings.get(images[0].group)):
            # With several plants in an image, the picked count is that of all of them.
            visible_count = (
                sum(counts[entry.name] for entry in images) / len(images) * max(planting.images_per_plant, 1)
            )
            plants.setdefault((images[0].group, images[0].visit), []).append((plant.object_count, visible_count))
    calibrations: dict[str, list[PickedCalibration]] = {}
    for (group, visit), pairs in plants.items():
        if calibration := calibrate_picked_plants([pair[0] for pair in pairs], [pair[1] for pair in pairs], visit):
            calibrations.setdefault(group, []).append(calibration)
    return calibrations


def _select_calibration(calibrations: Sequence[PickedCalibration], visit: date | None) -> PickedCalibration | None:
    """Return the calibration that is nearest in time to `visit`."""

    def measure_distance(calibration: PickedCalibration) -> float:
        if calibration.visit and visit:
            return abs((calibration.visit - visit).days)
        return 0 if calibration.visit == visit else math.inf

    return min(calibrations, key=measure_distance, default=None)
