"""Named groups of images, such as blocks or rows, and the order in which they are counted."""

from __future__ import annotations

import itertools
import random
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from .model import ImageEntry

NO_TIME_GROUP = "No capture time"
MIN_SUGGESTED_GAP_MINUTES = 3
_GAP_FACTOR = 10
_MIN_SUGGESTED_GROUP_SIZE = 3


class GroupBy(StrEnum):
    SUBDIRECTORY = "subdirectory"
    TIME = "time"
    NONE = "none"


@dataclass(frozen=True)
class Grouping:
    group_by: GroupBy
    gap_minutes: int
    """With GroupBy.TIME, a pause of at least this length starts a new group."""

    def assign_groups(self, times: Mapping[str, datetime | None], root_name: str) -> dict[str, str]:
        """Map image name -> capture time to image name -> group. `root_name` names the directory itself."""
        if self.group_by is GroupBy.NONE:
            return dict.fromkeys(times, root_name)
        if self.group_by is GroupBy.SUBDIRECTORY:
            return {name: name.rpartition("/")[0] or root_name for name in times}
        groups = dict.fromkeys(times, NO_TIME_GROUP)
        previous_time, group = None, ""
        for time, name in sorted((time, name) for name, time in times.items() if time):
            if previous_time is None or (time - previous_time).total_seconds() >= 60 * self.gap_minutes:
                group = f"Taken {time:%Y-%m-%d %H:%M}"
            groups[name], previous_time = group, time
        return groups


def suggest_grouping(times: Mapping[str, datetime | None]) -> Grouping:
    """Use subdirectories if there are several; else pauses, if they split most images into sizable groups."""
    known_times = sorted(time for time in times.values() if time)
    gaps = [(later - earlier).total_seconds() / 60 for earlier, later in itertools.pairwise(known_times)]
    typical_gap = statistics.median(gaps) if gaps else 0
    gap_minutes = min(max(round(_GAP_FACTOR * typical_gap), MIN_SUGGESTED_GAP_MINUTES), 12 * 60)
    group_count = 1 + sum(gap >= gap_minutes for gap in gaps)
    is_flat = len({name.rpartition("/")[0] for name in times}) == 1
    is_timed = len(known_times) >= max(_MIN_SUGGESTED_GROUP_SIZE * group_count, 0.8 * len(times))
    return Grouping(GroupBy.TIME if is_flat and is_timed and group_count > 1 else GroupBy.SUBDIRECTORY, gap_minutes)


def compute_natural_sort_key(text: str) -> list[tuple[str, int]]:
    """Return a key that sorts "row 2" before "row 10"."""
    return [(letters.casefold(), int(digits or -1)) for letters, digits in re.findall(r"(\D*)(\d{0,18})", text)]


def split_by_group(entries: Iterable[ImageEntry]) -> dict[str, list[ImageEntry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[entry.group].append(entry)
    return {group: groups[group] for group in sorted(groups, key=compute_natural_sort_key)}


def interleave_groups(entries: Iterable[ImageEntry], seed: int = 0) -> list[ImageEntry]:
    """Take the groups in turn, each in random order, so that any prefix is a random sample of every group."""
    generator = random.Random(seed)
    shuffled = [generator.sample(members, len(members)) for members in split_by_group(entries).values()]
    return [entry for turn in itertools.zip_longest(*shuffled) for entry in turn if entry]
