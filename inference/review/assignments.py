"""Distribution of images among annotators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...annotation.dataset import ImageRecord
from ...annotation.errors import EditError
from ...annotation.project import Project


def assign_images(project: Project, records: Iterable[ImageRecord], annotator: str | None) -> Project:
    """Assign `records` to `annotator`, or to nobody."""
    assignments = {**project.assignments, **{project.get_image_name(record): annotator or "" for record in records}}
    return replace(project, assignments={name: assignee for name, assignee in assignments.items() if assignee})


def distribute_images(project: Project, records: Sequence[ImageRecord], annotators: Sequence[str]) -> Project:
    """Assign the unassigned of `records` so that the annotators' shares of `records` are as equal as possible.

    Each annotator receives consecutive images, which tend to show the same plants and take the same exemplars.
    """
    if not annotators:
        raise EditError("distributing images requires at least one annotator")
    loads = Counter(project.get_assignee(record) for record in records)
    unassigned = [record for record in records if project.get_assignee(record) is None]
    shares = dict.fromkeys(annotators, 0)
    for _ in unassigned:
        shares[min(shares, key=lambda annotator: loads[annotator] + shares[annotator])] += 1
    for annotator, share in shares.items():
        project, unassigned = assign_images(project, unassigned[:share], annotator), unassigned[share:]
    return project
