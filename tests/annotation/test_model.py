from dataclasses import replace

import pytest

from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects
from maskcount.annotation.regions import Region

BOX = Objects.from_boxes([0, 0, 10, 10], "ripe")
OBJECTS = Objects.concatenate([BOX, Objects.from_points([[5, 5], [30, 5], [80, 5]], ["ripe", "ripe", "unripe"])])
RIGHT_HALF = Region("", ((50, 0), (100, 0), (100, 100), (50, 100)), is_excluded=True)


def test_counts_skip_repeated_and_excluded_points():
    assert Annotation((100, 100), OBJECTS).counts == {"ripe": 2, "unripe": 1}
    annotation = Annotation((100, 100), OBJECTS, regions=(RIGHT_HALF,), finished_labels=("leaf",))
    assert annotation.counts == {"ripe": 2, "unripe": 0, "leaf": 0}


def test_finishing_records_the_author_and_the_labels():
    annotation = Annotation((100, 100), BOX).record_status(Status.FINISHED, author="ana", finished_labels=["leaf"])
    assert (annotation.finished_labels, annotation.events[0].author) == (("leaf", "ripe"), "ana")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"objects": OBJECTS[::-1]}, Status.APPROVED),
        ({"objects": OBJECTS[1:]}, Status.FINISHED),
        ({"objects": replace(OBJECTS, boxes=OBJECTS.boxes + 0.1)}, Status.FINISHED),
        ({"objects": replace(OBJECTS, labels=OBJECTS.labels[::-1])}, Status.FINISHED),
        ({"regions": (RIGHT_HALF,)}, Status.FINISHED),
    ],
)
def test_approval_holds_until_the_shapes_change(changes, expected):
    approved = Annotation((100, 100), OBJECTS).record_status(Status.APPROVED)
    assert replace(approved, **changes).void_stale_approval().status is expected
