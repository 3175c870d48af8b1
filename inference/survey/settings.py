"""What a person has said about a directory's images, in the `survey` section of the project file.

Images are identified by their content, so renaming a file or a directory loses nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum

from ...annotation.project import ProjectSection

EXCLUSION_REASON = "Left out by a user."


class GroupBy(StrEnum):
    SUBDIRECTORY = "subdirectory"
    TIME = "time"
    NONE = "none"


@dataclass(frozen=True)
class Grouping:
    group_by: GroupBy = GroupBy.SUBDIRECTORY
    gap_minutes: int = 3
    """With GroupBy.TIME, a pause of at least this length starts a new group."""


@dataclass(frozen=True)
class GroupName:
    name: str = ""
    automatic_name: str = ""
    """What the grouping called the group when it was named."""
    sample_digests: tuple[str, ...] = ()
    """Some of its images, by which it is found after its subdirectory is renamed."""


@dataclass(frozen=True)
class Planting:
    """What turns a group's count per image into a yield."""

    plant_count: int = 1
    images_per_plant: float = 1.0
    """Under 1 if an image shows several plants."""
    object_grams: float = 0.0
    """The mean weight of an object; 0 if unknown."""
    weight_error_percent: float = 10.0
    """The half-width of the 90% interval of `object_grams`."""

    def __post_init__(self) -> None:
        if not (1 <= self.plant_count <= 1e9 and 1e-6 <= self.images_per_plant <= 1e6):
            raise ValueError(
                f"`plant_count` {self.plant_count} or `images_per_plant` {self.images_per_plant} is invalid"
            )
        if not (0 <= self.object_grams <= 1e9 and 0 <= self.weight_error_percent <= 100):
            raise ValueError(
                f"`object_grams` {self.object_grams} or `weight_error_percent` {self.weight_error_percent} is invalid"
            )


@dataclass(frozen=True)
class PickedPlant:
    """A plant that was photographed, and then picked or counted in full."""

    digests: tuple[str, ...] = ()
    object_count: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.object_count <= 1e9:
            raise ValueError(f"`object_count` is {self.object_count}; expected 0 to 1e9")


@dataclass(frozen=True)
class SurveySettings:
    farm: str = ""
    variety: str = ""
    notes: str = ""
    grouping: Grouping | None = None
    """None until a person edits the groups."""
    group_names: tuple[GroupName, ...] = ()
    image_groups: Mapping[str, str] = field(default_factory=dict)
    """Image digest -> the group that it was moved to."""
    image_visits: Mapping[str, date] = field(default_factory=dict)
    """Image digest -> the date that replaces its capture date."""
    included_duplicates: tuple[str, ...] = ()
    """Keys of `get_copy_key`."""
    plantings: Mapping[str, Planting] = field(default_factory=dict)
    """By group."""
    picked_plants: tuple[PickedPlant, ...] = ()


SURVEY_SECTION = ProjectSection("survey", SurveySettings)


def get_copy_key(digest: str, image_name: str) -> str:
    """Copies of one file have the same digest, so the file name tells them apart."""
    return f"{digest}/{image_name.rpartition('/')[2]}"
