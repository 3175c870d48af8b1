"""Seeded train, val and test splits that keep each scene together and come as close to the shares as scenes allow."""

from __future__ import annotations

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import accumulate, pairwise

from ..dataset import ImageRecord
from ..duplicates import find_similar_pairs, group_duplicates, group_linked_indices
from ..index import Picture
from .options import SPLIT_NAMES, ExportOptions
from .samples import Sample

_BURST_INTERVAL = timedelta(seconds=2)
_BURST_SIMILARITY = 0.75
_MAX_BURST_LENGTH = 12

# The matching group is the name of the photograph that a tile was cut from. A bare number marks a tile only after a
# camera's file name, since it usually just numbers the photographs.
_TILE_PATTERN = re.compile(
    r"""(.+?)(?i:[_-]+tile[_-]?[a-z]?\d+(?:[_-][a-z]?\d+)*)
      | (.+?)(?i:[_-]+(?:patch|crop|slice)[_-]?\d+(?:[_-]\d+)+)
      | (.+?)(?i:[_-]+(?:x\d+[_-]?y\d+|y\d+[_-]?x\d+|r(?:ow)?\d+[_-]?c(?:ol)?\d+))
      | (.+?)(?:\.rf\.[0-9a-f]+)
      | ((?:.*/)?_?(?:IMG|DSC|DJI)[A-Z_]?\d{4}(?!\d)[^/]*?)(?:_\d{1,2})+
    """,
    re.VERBOSE,
)


def get_scene_name(image_name: str) -> str:
    """Return the POSIX path `image_name` without its suffix and tile number."""
    stem = image_name.rpartition(".")[0] or image_name
    match = _TILE_PATTERN.fullmatch(stem)
    return next(filter(None, match.groups())) if match else stem


def assign_splits(
    samples: Sequence[Sample],
    pictures: Mapping[ImageRecord, Picture],
    options: ExportOptions,
    history: Mapping[str, str],
) -> None:
    """Set each sample's `split`. A scene with an image in `history` (source name -> split) stays in that split."""
    groups = group_linked_indices(len(samples), _link_scenes(samples, [pictures[sample.record] for sample in samples]))
    scenes = [[samples[index] for index in indices] for indices in groups]
    sizes = [len(scene) for scene in scenes]
    positions = [_hash_scene(scene, pictures, options.seed) for scene in scenes]
    # An image that a model may have been trained on never moves to val or test.
    previous_splits = [
        min(filter(None, (history.get(sample.source_name) for sample in scene)), key=SPLIT_NAMES.index, default="")
        for scene in scenes
    ]
    splits = distribute_scenes(sizes, positions, previous_splits, options.split_fractions)
    if options.split_fractions["train"] and "train" not in splits:
        splits = distribute_scenes(sizes, positions, [""] * len(scenes), options.split_fractions)
    for scene, split in zip(scenes, splits, strict=True):
        for sample in scene:
            sample.split = split


def distribute_scenes(
    sizes: Sequence[int], positions: Sequence[float], previous_splits: Sequence[str], fractions: Mapping[str, float]
) -> list[str]:
    """Return each scene's split. `positions` are hashes in 0..1, and a new scene's previous split is empty.

    A new scene takes the split that its position falls in if that has room, and otherwise the one with the most room.
    """
    splits = list(previous_splits)
    names = [name for name in SPLIT_NAMES if fractions[name]]
    rooms = {name: fractions[name] * sum(sizes) for name in SPLIT_NAMES}
    new_indices = sorted(
        (index for index, split in enumerate(splits) if not split), key=lambda index: (-sizes[index], positions[index])
    )

    def place_scene(index: int, split: str) -> None:
        splits[index] = split
        rooms[split] = round(rooms[split] - sizes[index], 6)

    for index, split in enumerate(previous_splits):
        if split:
            place_scene(index, split)
    # Training needs train and val, however small their shares: train gets the largest scene, and val the smallest.
    if new_indices and "train" in names and "train" not in splits:
        place_scene(new_indices.pop(0), "train")
    upper_bounds = list(accumulate(fractions[name] for name in names))
    for index in new_indices:
        bounds = zip(names, upper_bounds, strict=True)
        split = next((name for name, bound in bounds if positions[index] < bound), names[-1])
        if index == new_indices[-1] and "val" in names and "val" not in splits:
            split = "val"
        elif rooms[split] < sizes[index]:
            split = max(names, key=rooms.__getitem__)
        place_scene(index, split)
    return splits


def _hash_scene(scene: Sequence[Sample], pictures: Mapping[ImageRecord, Picture], seed: int) -> float:
    def get_originality_rank(sample: Sample) -> tuple[datetime, int, int, str]:
        """Sort a photograph before the later frames of its burst and before its copies, which are added later."""
        width, height = sample.header.size
        time = pictures[sample.record].capture.time
        return time or datetime.max, -width * height, len(sample.source_name), sample.source_name

    key = f"{seed}/{get_scene_name(min(scene, key=get_originality_rank).source_name)}"
    return int.from_bytes(hashlib.sha256(os.fsencode(key)).digest()[:6]) / 2**48


def _link_scenes(samples: Sequence[Sample], pictures: Sequence[Picture]) -> Iterator[tuple[int, int]]:
    fingerprints = [picture.fingerprint for picture in pictures]
    for group in group_duplicates(fingerprints):
        yield from pairwise(group)
    for group in group_linked_indices(len(samples), find_similar_pairs(fingerprints, _BURST_SIMILARITY)):
        # A larger group of similar images is the background of a fixed camera, not one scene.
        if len(group) <= _MAX_BURST_LENGTH:
            yield from pairwise(group)
    first_indices: dict[str, int] = {}
    timelines = defaultdict(list)
    for index, sample in enumerate(samples):
        yield first_indices.setdefault(get_scene_name(sample.source_name), index), index
        if (capture_time := pictures[index].capture.time) is not None:
            timelines[sample.record.image_path.parent].append((capture_time, index))
    for timeline in timelines.values():
        for (earlier_time, earlier_index), (time, index) in pairwise(sorted(timeline)):
            if time - earlier_time <= _BURST_INTERVAL:
                yield earlier_index, index
