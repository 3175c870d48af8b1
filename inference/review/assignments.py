"""Distribution of images among annotators."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...annotation.errors import EditError
from ...annotation.index import ImageSummary
from ...annotation.project import Project


def assign_images(project: Project, summaries: Iterable[ImageSummary], annotator: str | None) -> Project:
    """Assign the images of `summaries` to `annotator`, or to nobody."""
    assignments, digests = dict(project.assignments), dict(project.assigned_digests)
    for summary in summaries:
        name = project.find_assigned_name(summary.record, summary.image_digest)
        assignments[name], digests[name] = annotator or "", summary.image_digest
    assignments = {name: assignee for name, assignee in assignments.items() if assignee}
    digests = {name: digest for name, digest in digests.items() if name in assignments}
    return replace(project, assignments=assignments, assigned_digests=digests)


def distribute_images(project: Project, summaries: Sequence[ImageSummary], annotators: Sequence[str]) -> Project:
    """Assign the unassigned of `summaries` so that the annotators' shares of them are as equal as possible.

    Each annotator receives consecutive images, which tend to show the same plants and take the same exemplars.
    """
    if not annotators:
        raise EditError("distributing images requires at least one annotator")
    assignees = [project.get_assignee(summary.record, summary.image_digest) for summary in summaries]
    loads = Counter(assignees)
    unassigned = [summary for summary, assignee in zip(summaries, assignees, strict=True) if assignee is None]
    shares = dict.fromkeys(annotators, 0)
    for _ in unassigned:
        shares[min(shares, key=lambda annotator: loads[annotator] + shares[annotator])] += 1
    for annotator, share in shares.items():
        project, unassigned = assign_images(project, unassigned[:share], annotator), unassigned[share:]
    return project
