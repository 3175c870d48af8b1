"""Measure how many planted annotation errors `maskcount check` ranks at the top.

In a copy of each image's annotation, one point is deleted, one is duplicated within a quarter of an object side and one
is moved off every object. With N planted errors, an error is found if one of the N top findings is within half an
object side of it; a moved point is found at its old or its new position. A wrong move is a finding, at any rank,
whose fix moves another point than the one that was moved.

    python benchmarks/planted_errors.py DIRECTORY... [--seed N] [--anywhere]
"""

import argparse
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from maskcount.annotation.dataset import ImageRecord, find_image_records
from maskcount.annotation.matching import estimate_object_side
from maskcount.annotation.model import Annotation
from maskcount.annotation.objects import FloatArray, Objects
from maskcount.inference.count_settings import read_count_settings
from maskcount.inference.migration import open_directory
from maskcount.inference.pipeline import Pipeline
from maskcount.inference.review.check import check_index
from maskcount.inference.review.findings import Finding, FindingKind

KINDS = ("deleted", "duplicated", "misplaced")
MAX_DUPLICATE_OFFSET = 0.25
MISPLACEMENT_RANGE = (1.0, 3.0)
MIN_MISPLACED_DISTANCE = 0.75
"""All in object sides."""


@dataclass(frozen=True)
class PlantedError:
    record: ImageRecord
    kind: str
    positions: FloatArray
    radius: float


def draw_offsets(generator: np.random.Generator, low: float, high: float, count: int) -> FloatArray:
    angles = generator.uniform(0, 2 * np.pi, count)
    return generator.uniform(low, high, (count, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])


def plant_errors(
    record: ImageRecord, annotation: Annotation, generator: np.random.Generator, *, is_anywhere: bool
) -> tuple[Annotation, list[PlantedError]]:
    """An image with fewer than three points, or with no room for the moved one, is returned unchanged."""
    objects, size = annotation.objects, np.array(annotation.image_size)
    side = estimate_object_side(objects, annotation.image_size)
    point_rows = np.flatnonzero(~objects.is_box & annotation.is_counted)
    if len(point_rows) < len(KINDS):
        return annotation, []
    rows = generator.choice(point_rows, len(KINDS), replace=False)
    deleted, duplicated, moved = objects.centers[rows]
    duplicate = (duplicated + side * draw_offsets(generator, 0, MAX_DUPLICATE_OFFSET, 1)[0]).clip(0, size)
    targets = moved + side * draw_offsets(generator, *MISPLACEMENT_RANGE, 200)
    if is_anywhere:
        targets = generator.uniform(0, size, targets.shape)
    distances = np.linalg.norm(targets[:, None] - objects.centers, axis=2).min(axis=1)
    targets = targets[(distances >= MIN_MISPLACED_DISTANCE * side) & ((targets >= 0) & (targets < size)).all(axis=1)]
    if not len(targets):
        return annotation, []
    added = Objects.from_points([duplicate, targets[0]], objects.labels[rows[1:]].tolist())
    planted = Objects.concatenate([objects[np.setdiff1d(np.arange(len(objects)), rows[[0, 2]])], added])
    positions = [deleted], [duplicate, duplicated], [targets[0], moved]
    errors = [PlantedError(record, kind, np.array(at), side / 2) for kind, at in zip(KINDS, positions, strict=True)]
    # The boxes keep their order, so that every seed shares one cached proposal.
    order = generator.permutation(len(planted))
    order = np.concatenate([np.flatnonzero(planted.is_box), order[~planted.is_box[order]]])
    return replace(annotation, objects=planted[order]), errors


def count_found_errors(errors: list[PlantedError], findings: list[Finding]) -> Counter[str]:
    """Each of the top findings accounts for at most one error."""
    remaining, found = list(errors), Counter[str]()
    for finding in findings[: len(errors)]:
        for index, error in enumerate(remaining):
            is_same_image = error.record == finding.record and finding.point is not None
            if is_same_image and np.linalg.norm(error.positions - finding.point, axis=1).min() <= error.radius:
                found[remaining.pop(index).kind] += 1
                break
    return found


def count_wrong_moves(errors: list[PlantedError], findings: list[Finding]) -> int:
    moved_points = {error.record: error.positions[0] for error in errors if error.kind == "misplaced"}
    return sum(
        finding.record not in moved_points or not np.allclose(finding.point, moved_points[finding.record], atol=0.1)
        for finding in findings
        if finding.kind is FindingKind.MISPLACED
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--anywhere", action="store_true", help="move the point anywhere, not by 1 to 3 object sides")
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()

    from maskcount.inference.counter import Counter as ObjectCounter

    counter = ObjectCounter(arguments.model)
    for directory in arguments.directories:
        generator, errors = np.random.default_rng(arguments.seed), []
        with tempfile.TemporaryDirectory() as name:
            copy = Path(shutil.copytree(directory, Path(name) / "copy", copy_function=shutil.copyfile))
            for path in (copy, *filter(Path.is_dir, copy.rglob("*"))):
                path.chmod(0o700)
            for record in find_image_records(copy):
                annotation, planted = plant_errors(
                    record, record.read_annotation(), generator, is_anywhere=arguments.anywhere
                )
                record.write_annotation(annotation)
                errors += planted
            pipeline = Pipeline(read_count_settings(copy, model_path=arguments.model), lambda: counter)
            report = check_index(open_directory(copy), pipeline)
        if report.failures or not errors:
            raise SystemExit(f"error: {report.failures[0] if report.failures else f'{directory}: too few points'}")
        found = count_found_errors(errors, report.findings)
        details = ", ".join(f"{kind} {found[kind]}" for kind in KINDS)
        details += f"; wrong moves {count_wrong_moves(errors, report.findings)}"
        print(
            f"{directory}: {found.total()} of {len(errors)} ({found.total() / len(errors):.0%}); {details}", flush=True
        )


if __name__ == "__main__":
    main()
