"""Named groups of images, such as blocks or rows, the visits to them, and the order in which they are counted."""

from __future__ import annotations

import itertools
import random
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date, datetime

from ...annotation.dataset import compute_natural_sort_key
from ...annotation.sequences import group_items, interleave_items
from .model import ImageEntry
from .settings import GroupBy, Grouping, GroupName, SurveySettings

NO_TIME_GROUP = "No capture time"
MIN_SUGGESTED_GAP_MINUTES = 3
_GAP_FACTOR = 10
_MIN_SUGGESTED_GROUP_SIZE = 3
_SAMPLE_DIGEST_COUNT = 7
_DATE_PATTERN = re.compile(r"(?<!\d)(20\d\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")


def split_directory_date(image_name: str) -> tuple[str, date | None]:
    """Return the image's subdirectory without a date such as 2026-07-31 or 20260731, and that date."""
    directory = image_name.rpartition("/")[0]
    for match in _DATE_PATTERN.finditer(directory):
        try:
            visit = date(int(match[1]), int(match[3]), int(match[4]))
        except ValueError:
            continue
        before, after = directory[: match.start()].rstrip(" _-"), directory[match.end() :].lstrip(" _-")
        return "/".join(filter(None, map(str.strip, f"{before} {after}".split("/")))), visit
    return directory, None


def assign_groups(grouping: Grouping, times: Mapping[str, datetime | None], root_name: str) -> dict[str, str]:
    """Map image name -> capture time to image name -> automatic group. `root_name` names the directory itself."""
    if grouping.group_by is GroupBy.NONE:
        return dict.fromkeys(times, root_name)
    if grouping.group_by is GroupBy.SUBDIRECTORY:
        return {name: split_directory_date(name)[0] or root_name for name in times}
    groups = dict.fromkeys(times, NO_TIME_GROUP)
    previous_time, group = None, ""
    for time, name in sorted((time, name) for name, time in times.items() if time):
        if previous_time is None or (time - previous_time).total_seconds() >= 60 * grouping.gap_minutes:
            group = f"Taken {time:%Y-%m-%d %H:%M}"
        groups[name], previous_time = group, time
    return groups


def suggest_grouping(times: Mapping[str, datetime | None]) -> Grouping:
    """Use subdirectories if there are several; else pauses, if they split a day's images into sizable groups."""
    known_times = sorted(time for time in times.values() if time)
    gaps = [(later - earlier).total_seconds() / 60 for earlier, later in itertools.pairwise(known_times)]
    typical_gap = statistics.median(gaps) if gaps else 0
    gap_minutes = min(max(round(_GAP_FACTOR * typical_gap), MIN_SUGGESTED_GAP_MINUTES), 12 * 60)
    group_count = 1 + sum(gap >= gap_minutes for gap in gaps)
    is_flat = len({name.rpartition("/")[0] for name in times}) == 1
    is_timed = len(known_times) >= max(_MIN_SUGGESTED_GROUP_SIZE * group_count, 0.8 * len(times))
    splits_days = group_count > len({time.date() for time in known_times})
    return Grouping(GroupBy.TIME if is_flat and is_timed and splits_days else GroupBy.SUBDIRECTORY, gap_minutes)


def find_group_names(
    settings: SurveySettings, automatic_groups: Mapping[str, str], digests: Mapping[str, str]
) -> dict[str, GroupName]:
    """Return automatic group -> its stored name. Both mappings are by image name.

    A name belongs to the group that has most of its sample images. If none of them is left, it belongs to the group
    with its automatic name.
    """
    names_by_digest = group_items(digests, lambda name: digests[name])
    claims = []
    for stored in settings.group_names:
        votes = Counter(
            automatic_groups[name] for key in stored.sample_digests for name in names_by_digest.get(key, ())
        )
        votes[stored.automatic_name] += 0
        vote_count, _, group = max((count, group == stored.automatic_name, group) for group, count in votes.items())
        claims.append((vote_count / max(len(stored.sample_digests), 1), group, stored))
    return {group: stored for _, group, stored in sorted(claims, key=lambda claim: claim[0])}


def rename_groups(
    settings: SurveySettings,
    new_names: Mapping[str, str],
    automatic_groups: Mapping[str, str],
    digests: Mapping[str, str],
) -> SurveySettings:
    """Images that join a group later get its new name too. Giving two groups one name merges them."""
    found = find_group_names(settings, automatic_groups, digests)
    stored_names = list(settings.group_names)
    for group, image_names in group_items(digests, lambda name: automatic_groups[name]).items():
        name = found[group].name if group in found else group
        if name in new_names:
            stored_names = [stored for stored in stored_names if stored is not found.get(group)]
            sample = tuple(sorted(map(digests.__getitem__, image_names))[:_SAMPLE_DIGEST_COUNT])
            stored_names.append(GroupName(new_names[name], group, sample))
    return replace(
        settings,
        group_names=tuple(stored_names),
        image_groups={digest: new_names.get(group, group) for digest, group in settings.image_groups.items()},
        plantings={new_names.get(group, group): planting for group, planting in settings.plantings.items()},
    )


def split_by_group(entries: Iterable[ImageEntry]) -> dict[str, list[ImageEntry]]:
    groups = group_items(entries, lambda entry: entry.group)
    return {group: groups[group] for group in sorted(groups, key=compute_natural_sort_key)}


def split_by_visit(entries: Iterable[ImageEntry]) -> dict[date | None, list[ImageEntry]]:
    """The earliest visit is first, after the images without a date."""
    visits = group_items(entries, lambda entry: entry.visit)
    return {visit: visits[visit] for visit in sorted(visits, key=lambda visit: visit or date.min)}


def interleave_groups(entries: Iterable[ImageEntry], seed: int = 0) -> list[ImageEntry]:
    """Take the groups in turn, each in random order, so that any prefix is a random sample of every group."""
    generator = random.Random(seed)
    shuffled = [generator.sample(members, len(members)) for members in split_by_group(entries).values()]
    return list(interleave_items(shuffled))
