from datetime import datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from maskcount.inference.survey.groups import NO_TIME_GROUP, GroupBy, interleave_groups, suggest_grouping


def create_times(seconds, prefix=""):
    return {f"{prefix}{second}.jpg": datetime(2026, 7, 31, 9) + timedelta(seconds=second) for second in seconds}


def test_pauses_suggest_groups():
    times = create_times([0, 10, 25, 70, 900, 910, 930]) | {"scan.png": None}
    groups = suggest_grouping(times).assign_groups(times, "farm")
    assert list(groups.values()) == ["Taken 2026-07-31 09:00"] * 4 + ["Taken 2026-07-31 09:15"] * 3 + [NO_TIME_GROUP]


def test_subdirectories_take_precedence_over_pauses():
    times = create_times([0, 10, 20], "a/b/") | create_times([900, 910, 920])
    assert set(suggest_grouping(times).assign_groups(times, "farm").values()) == {"a/b", "farm"}


def test_scattered_times_are_not_split_into_single_images():
    assert suggest_grouping(create_times(range(0, 10**6, 10**5))).group_by is GroupBy.SUBDIRECTORY


@given(st.lists(st.sampled_from("abc")), st.integers(0, 9))
def test_every_group_comes_up_in_the_first_turn(create_entry, groups, seed):
    entries = [create_entry(str(index), group=group) for index, group in enumerate(groups)]
    order = interleave_groups(entries, seed)
    assert len(order) == len(entries) and set(order) == set(entries)
    assert [entry.group for entry in order[: len(set(groups))]] == sorted(set(groups))
