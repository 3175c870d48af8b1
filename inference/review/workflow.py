"""Status transitions, review rounds and comments, as pure functions of an annotation."""

from __future__ import annotations

from dataclasses import replace

from ...annotation.checks import RESTORED_REASON
from ...annotation.errors import EditError
from ...annotation.index import ImageSummary
from ...annotation.model import Annotation, Comment, Status, StatusEvent, get_current_time, get_user_name

_ROUND_REASONS = {1: "round 1", 2: "round 2"}
_REVIEWABLE_STATUSES = frozenset({Status.FINISHED, Status.EXTERNAL, Status.UNREVIEWED, Status.NEEDS_REWORK})


def get_review_rounds(annotation: Annotation | ImageSummary) -> dict[int, StatusEvent]:
    """Return the newest approval per round number since the image was last finished."""
    rounds: dict[int, StatusEvent] = {}
    if annotation.status in (Status.FINISHED, Status.APPROVED):
        for event in reversed(annotation.events):
            if event.status is not Status.APPROVED:
                break
            rounds.setdefault(2 if event.reason == _ROUND_REASONS[2] else 1, event)
    return dict(sorted(rounds.items()))


def get_next_round(annotation: Annotation | ImageSummary, round_count: int) -> int | None:
    """Return the round that an approval would record, or None if the status allows no approval.

    Round 1 stays on record through later edits, because the second reviewer refines the first one's result.
    """
    if annotation.status not in _REVIEWABLE_STATUSES:
        return None
    return round_count if get_review_rounds(annotation) else 1


def get_annotator(annotation: Annotation | ImageSummary) -> str:
    """Return who last finished or drafted the image, or an empty string."""
    for event in reversed(annotation.events):
        if event.status in (Status.FINISHED, Status.DRAFT) and event.author and event.reason != RESTORED_REASON:
            return event.author
    return ""


def approve_annotation(annotation: Annotation, round_count: int, reviewer: str | None = None) -> Annotation:
    """Record the next review round. The status becomes `approved` with the last of `round_count` rounds."""
    round_number = get_next_round(annotation, round_count)
    if round_number is None:
        raise EditError(f"the status is {annotation.status}; only a finished image can be approved")
    approved = annotation.record_status(Status.APPROVED, author=reviewer, reason=_ROUND_REASONS[round_number])
    return approved if round_number == round_count else replace(approved, status=Status.FINISHED)


def request_rework(annotation: Annotation, reason: str, reviewer: str | None = None) -> Annotation:
    """Return the image to its annotator. Both review rounds start again."""
    if annotation.status in (Status.NEW, Status.EXCLUDED):
        raise EditError(f"the status is {annotation.status}; there is no annotation to rework")
    return annotation.record_status(Status.NEEDS_REWORK, author=reviewer, reason=reason.strip())


def add_comment(
    annotation: Annotation, position: tuple[float, float], text: str, author: str | None = None
) -> Annotation:
    if not text.strip():
        raise EditError("the comment has no text")
    comment = Comment(position, text.strip(), author or get_user_name(), get_current_time())
    return replace(annotation, comments=(*annotation.comments, comment))


def set_comment_resolved(annotation: Annotation, comment: Comment, is_resolved: bool) -> Annotation:
    comments = (replace(item, is_resolved=is_resolved) if item == comment else item for item in annotation.comments)
    return replace(annotation, comments=tuple(comments))
