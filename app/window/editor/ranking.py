"""The worker job behind the “worth labelling next” order of the image list."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.exemplars import Exemplar

if TYPE_CHECKING:
    from ....inference.counter import Counter


def rank_images(
    counter: Counter, records: Sequence[ImageRecord], exemplars: Sequence[Exemplar]
) -> Iterator[tuple[ImageRecord, float] | None]:
    """Yield each record with the number of errors that the model expects to make in it; None if it has no proposal."""
    from ....inference.batch import count_images
    from ....inference.uncertainty import estimate_expected_errors

    for result in count_images(counter, records, exemplars):
        if isinstance(result, FileError) or result.proposal is None or result.record is None:
            yield None
        else:
            yield result.record, estimate_expected_errors(result.annotation, result.proposal)
