"""A spot check: hand counts of randomly chosen cells, and the bias-corrected total that follows from them."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from ...annotation.objects import FloatArray, IntArray
from ...annotation.regions import mask_points_in_boxes
from .model import ImageEntry, ImageState
from .statistics import ALL_GROUPS_TITLE, compute_student_quantile
from .store import CountStore

MIN_CELL_COUNT = 5
"""No result is given for fewer counted cells, unless they are all there are."""
SUGGESTED_CELL_COUNT = 12
MAX_CELL_COUNT = 200
_OBJECTS_PER_CELL = 10
_CELL_SIDE_RANGE = (4, 16)
"""In object sides."""
_UNIFORM_SHARE = 0.25
"""The share of the selection probability that is spread by area, so that objects in "empty" cells can be found."""
_NAMESPACE = "spot_checks"


@dataclass(frozen=True)
class Cell:
    image_name: str
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2 in pixels of the upright image."""
    probability: float
    """The probability of being drawn first."""
    hand_points: tuple[tuple[float, float], ...] | None = None
    """None until a person has counted the cell."""


@dataclass(frozen=True)
class SpotCheck:
    label: str
    image_signatures: Mapping[str, str]
    """Name -> signature of each image that the total covers."""
    cells: tuple[Cell, ...]
    """In the order drawn, which is the order in which they must be counted."""

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.label, sorted(self.image_signatures.items())]).encode()).hexdigest()

    @property
    def counted_cell_count(self) -> int:
        return next((index for index, cell in enumerate(self.cells) if cell.hand_points is None), len(self.cells))

    def record_hand_points(self, cell_index: int, points: Sequence[tuple[float, float]]) -> SpotCheck:
        cell = replace(self.cells[cell_index], hand_points=tuple(points))
        return replace(self, cells=(*self.cells[:cell_index], cell, *self.cells[cell_index + 1 :]))

    def select_entries(self, entries: Mapping[str, ImageEntry]) -> dict[str, ImageEntry]:
        """Return the covered images that are unchanged and still have a count."""
        return {
            name: entry
            for name, signature in self.image_signatures.items()
            if (entry := entries.get(name)) and entry.image_signature == signature and self.label in entry.counts
        }


@dataclass(frozen=True)
class SpotCheckResult:
    label: str
    scope: str
    """The group of the covered images, or ALL_GROUPS_TITLE."""
    image_count: int
    cell_count: int
    hand_count: int
    automatic_count: int
    """`hand_count` and `automatic_count` are sums over the counted cells."""
    uncorrected_total: int
    total: float
    interval: tuple[float, float]


def draw_spot_check(entries: Sequence[ImageEntry], label: str, seed: int = 0) -> SpotCheck:
    """Draw cells without replacement from the unchecked images, with probabilities that rise with their counts."""
    covered = [entry for entry in entries if label in entry.counts]
    signatures = {entry.name: entry.image_signature for entry in covered}
    unchecked = [entry for entry in covered if entry.state is ImageState.AUTOMATIC]
    if not unchecked:
        return SpotCheck(label, signatures, ())
    cell_side = _choose_cell_side(unchecked, label)
    grids = [_create_grid(entry, label, cell_side) for entry in unchecked]
    cell_counts = np.concatenate([counts.ravel() for _, _, counts in grids])
    probabilities = cell_counts / max(cell_counts.sum(), 1) * (1 - _UNIFORM_SHARE) + _UNIFORM_SHARE / len(cell_counts)
    probabilities /= probabilities.sum()
    # Sorting exponential variates over the probabilities equals drawing the cells one after another.
    variates = np.random.default_rng(seed).exponential(size=len(probabilities))
    offsets = np.cumsum([0, *(counts.size for _, _, counts in grids)])
    cells = []
    for index in np.argsort(variates / probabilities)[:MAX_CELL_COUNT].tolist():
        image_index = int(np.searchsorted(offsets, index, side="right")) - 1
        xs, ys, counts = grids[image_index]
        column, row = divmod(index - int(offsets[image_index]), counts.shape[1])
        box = float(xs[column]), float(ys[row]), float(xs[column + 1]), float(ys[row + 1])
        cells.append(Cell(unchecked[image_index].name, box, float(probabilities[index])))
    return SpotCheck(label, signatures, tuple(cells))


def _choose_cell_side(entries: Sequence[ImageEntry], label: str) -> float:
    """Return a side, in object sides, for which the average cell has about _OBJECTS_PER_CELL objects."""
    area = sum(math.prod(entry.image_size) / max(entry.counts[label].object_side, 1) ** 2 for entry in entries)
    object_count = sum(entry.counts[label].estimate.count for entry in entries)
    return float(np.clip(math.sqrt(_OBJECTS_PER_CELL * area / max(object_count, 1)), *_CELL_SIDE_RANGE))


def _create_grid(entry: ImageEntry, label: str, cell_side: float) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return the cell edges along x and y, and the (columns, rows) model counts."""
    side = cell_side * max(entry.counts[label].object_side, 1)
    xs, ys = (np.linspace(0, length, max(round(length / side), 1) + 1) for length in entry.image_size)
    points = _get_inner_points(entry, label)
    counts = np.zeros((len(xs) - 1, len(ys) - 1), int)
    np.add.at(
        counts, (np.searchsorted(xs, points[:, 0], "right") - 1, np.searchsorted(ys, points[:, 1], "right") - 1), 1
    )
    return xs, ys, counts


def _get_inner_points(entry: ImageEntry, label: str) -> FloatArray:
    """Return the points, with those on or past the border moved inside, so that each is in exactly one cell."""
    return entry.counts[label].points.clip(0, np.array(entry.image_size) - 0.01)


def estimate_corrected_total(spot_check: SpotCheck, entries: Mapping[str, ImageEntry]) -> SpotCheckResult | None:
    """Add Des Raj's unbiased estimate of the summed differences (hand minus model) to the current total.

    The differences are taken from the current `entries`, so hand counts stay valid when images are counted again,
    finished or left out. Returns None for too few cells.
    """
    covered, label = spot_check.select_entries(entries), spot_check.label
    cells = spot_check.cells[: spot_check.counted_cell_count]
    probabilities = np.array([cell.probability for cell in cells])
    is_census = math.isclose(probabilities.sum(), 1)
    if not covered or (len(cells) < MIN_CELL_COUNT and not is_census):
        return None
    hand_counts, model_counts = np.array([_count_cell(cell, label, covered.get(cell.image_name)) for cell in cells]).T
    differences = hand_counts - model_counts
    correction, half_width = float(differences.sum()), 0.0
    if not is_census:
        weights = (1 - (probabilities.cumsum() - probabilities)) / probabilities
        estimates = differences.cumsum() - differences + weights * differences
        # Two notional errors of one object keep the interval open when all counted cells happen to agree.
        sum_of_squares = len(cells) * estimates.var() + 2 * weights.mean() ** 2
        correction = float(estimates.mean())
        half_width = compute_student_quantile(len(cells)) * math.sqrt(sum_of_squares / len(cells) / (len(cells) - 1))
    uncorrected_total = sum(entry.counts[label].estimate.count for entry in covered.values())
    checked = (entry for entry in covered.values() if entry.state is ImageState.CHECKED)
    known_total = int(hand_counts.sum()) + sum(entry.counts[label].estimate.count for entry in checked)
    # The objects that a person has counted are a lower bound. Raising the estimate to it must not narrow the interval.
    total = max(uncorrected_total + correction, known_total)
    low, high = max(total - half_width, known_total), total + half_width
    if all(entry.state is ImageState.CHECKED for entry in covered.values()):
        low = high = total
    groups = {entry.group for entry in covered.values()}
    return SpotCheckResult(
        label=label,
        scope=groups.pop() if len(groups) == 1 else ALL_GROUPS_TITLE,
        image_count=len(covered),
        cell_count=len(cells),
        hand_count=int(hand_counts.sum()),
        automatic_count=int(model_counts.sum()),
        uncorrected_total=uncorrected_total,
        total=total,
        interval=(low, high),
    )


def _count_cell(cell: Cell, label: str, entry: ImageEntry | None) -> tuple[int, int]:
    """Return the hand count and the model's count; zeros if the image needs no correction any more."""
    if entry is None or entry.state is not ImageState.AUTOMATIC:
        return 0, 0
    return len(cell.hand_points or ()), int(mask_points_in_boxes(_get_inner_points(entry, label), [cell.box]).sum())


def save_spot_check(store: CountStore, spot_check: SpotCheck) -> None:
    store.write_values(_NAMESPACE, {spot_check.key: asdict(spot_check)})


def delete_spot_check(store: CountStore, spot_check: SpotCheck) -> None:
    store.write_values(_NAMESPACE, {spot_check.key: None})


def load_spot_checks(store: CountStore) -> dict[str, SpotCheck]:
    """Return the stored spot checks by `SpotCheck.key`, the latest last."""
    return {
        key: SpotCheck(
            document["label"],
            document["image_signatures"],
            tuple(
                Cell(
                    cell["image_name"],
                    tuple(cell["box"]),
                    cell["probability"],
                    None if cell["hand_points"] is None else tuple(map(tuple, cell["hand_points"])),
                )
                for cell in document["cells"]
            ),
        )
        for key, document in store.read_values(_NAMESPACE).items()
    }


def estimate_corrected_totals(store: CountStore, entries: Mapping[str, ImageEntry]) -> list[SpotCheckResult]:
    results = (estimate_corrected_total(spot_check, entries) for spot_check in load_spot_checks(store).values())
    return [result for result in results if result]
