"""Seeded train, val and test splits that keep each scene together and stay stable as images are added."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import accumulate, pairwise
from pathlib import Path

from ..duplicates import find_similar_pairs, group_duplicates, group_linked_indices
from ..errors import FileError
from ..storage import get_data_directory, read_json, write_atomically
from .options import SPLIT_NAMES, ExportOptions
from .samples import Sample

_BURST_INTERVAL = timedelta(seconds=2)
_BURST_SIMILARITY = 0.75
_MAX_BURST_LENGTH = 12
_HISTORY_VERSION = 1
_VERSION_KEY = "maskcount_splits"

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


def assign_splits(samples: Sequence[Sample], options: ExportOptions, history: Mapping[str, str]) -> None:
    """Set each sample's `split`. A scene with an image in `history` (source name -> split) stays in that split."""
    upper_bounds = list(accumulate(options.split_fractions.values()))
    for indices in group_linked_indices(len(samples), _link_scenes(samples)):
        scene = [samples[index] for index in indices]
        previous_splits = {history[sample.source_name] for sample in scene if sample.source_name in history}
        if previous_splits:
            # An image that a model may have been trained on never moves to val or test.
            split = min(previous_splits, key=SPLIT_NAMES.index)
        else:
            key = f"{options.seed}/{get_scene_name(min(scene, key=_get_originality_rank).source_name)}"
            position = int.from_bytes(hashlib.sha256(os.fsencode(key)).digest()[:6]) / 2**48 * upper_bounds[-1]
            split = next(name for name, bound in zip(SPLIT_NAMES, upper_bounds, strict=True) if position < bound)
        for sample in scene:
            sample.split = split


def read_split_history(directory: Path, options: ExportOptions) -> dict[str, str]:
    """Return the splits of this user's earlier exports of `directory` with the same seed and fractions."""
    path = _get_history_path(directory, options)
    if not path.exists():
        return {}
    document = read_json(path)
    is_supported = isinstance(document, dict) and document.get(_VERSION_KEY) == _HISTORY_VERSION
    splits = document.get("splits") if is_supported else None
    if not isinstance(splits, dict) or not all(split in SPLIT_NAMES for split in splits.values()):
        raise FileError(path, f"not a split history of version {_HISTORY_VERSION}; update MaskCount or delete the file")
    return splits


def write_split_history(directory: Path, options: ExportOptions, history: Mapping[str, str]) -> None:
    document = {_VERSION_KEY: _HISTORY_VERSION, "directory": str(directory.resolve()), "splits": history}
    write_atomically(_get_history_path(directory, options), json.dumps(document).encode(), create_parents=True)


def _get_history_path(directory: Path, options: ExportOptions) -> Path:
    key = json.dumps([str(directory.resolve()), options.seed, options.split_fractions])
    return get_data_directory() / "splits" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def _get_originality_rank(sample: Sample) -> tuple[datetime, int, int, str]:
    """Sort a photograph before the later frames of its burst and before its copies, which tend to be added later."""
    width, height = sample.header.size
    return sample.capture_time or datetime.max, -width * height, len(sample.source_name), sample.source_name


def _link_scenes(samples: Sequence[Sample]) -> Iterator[tuple[int, int]]:
    fingerprints = [sample.fingerprint for sample in samples]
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
        if sample.capture_time is not None:
            timelines[sample.record.image_path.parent].append((sample.capture_time, index))
    for timeline in timelines.values():
        for (earlier_time, earlier_index), (time, index) in pairwise(sorted(timeline)):
            if time - earlier_time <= _BURST_INTERVAL:
                yield earlier_index, index
