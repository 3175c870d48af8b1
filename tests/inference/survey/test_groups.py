from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maskcount.inference.survey.groups import (
    NO_TIME_GROUP,
    assign_groups,
    interleave_groups,
    split_directory_date,
    suggest_grouping,
)
from maskcount.inference.survey.settings import GroupBy


def create_times(seconds, prefix=""):
    return {f"{prefix}{second}.jpg": datetime(2026, 7, 31, 9) + timedelta(seconds=second) for second in seconds}


def test_pauses_suggest_groups():
    times = create_times([0, 10, 25, 70, 900, 910, 930]) | {"scan.png": None}
    groups = assign_groups(suggest_grouping(times), times, "farm")
    assert list(groups.values()) == ["Taken 2026-07-31 09:00"] * 4 + ["Taken 2026-07-31 09:15"] * 3 + [NO_TIME_GROUP]


def test_subdirectories_take_precedence_over_pauses():
    times = create_times([0, 10, 20], "a/b/") | create_times([900, 910, 920])
    assert set(assign_groups(suggest_grouping(times), times, "farm").values()) == {"a/b", "farm"}


def test_scattered_times_are_not_split_into_single_images():
    assert suggest_grouping(create_times(range(0, 10**6, 10**5))).group_by is GroupBy.SUBDIRECTORY


def test_one_session_per_day_is_one_group_with_several_visits():
    times = create_times([day * 86_400 + second for day in (0, 7, 14) for second in (0, 10, 20, 30)])
    assert set(assign_groups(suggest_grouping(times), times, "farm").values()) == {"farm"}


@pytest.mark.parametrize(
    ("name", "group", "visit"),
    [
        ("North/2026-07-31/a.jpg", "North", date(2026, 7, 31)),
        ("20260731/North/a.jpg", "North", date(2026, 7, 31)),
        ("North_2026_07_31 row 2/a.jpg", "North row 2", date(2026, 7, 31)),
        ("2026-07-31/a.jpg", "", date(2026, 7, 31)),
        ("lot 20269999/2026-07-31.jpg", "lot 20269999", None),
    ],
)
def test_date_in_a_subdirectory_is_not_part_of_the_group(name, group, visit):
    assert split_directory_date(name) == (group, visit)


@given(st.lists(st.sampled_from("abc")), st.integers(0, 9))
def test_every_group_comes_up_in_the_first_turn(create_entry, groups, seed):
    entries = [create_entry(str(index), group=group) for index, group in enumerate(groups)]
    order = interleave_groups(entries, seed)
    assert len(order) == len(entries) and set(order) == set(entries)
    assert [entry.group for entry in order[: len(set(groups))]] == sorted(set(groups))
