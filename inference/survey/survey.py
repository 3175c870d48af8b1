"""A survey: the images of one directory with their groups and their best available counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

from ...annotation.dataset import ImageRecord, find_image_records
from ...annotation.duplicates import group_duplicates
from ...annotation.errors import FileError
from ...annotation.model import Status
from ...annotation.project import get_relative_name, read_project
from .counting import CountSetup, ModelResult
from .groups import (
    GroupBy,
    Grouping,
    compute_natural_sort_key,
    interleave_groups,
    suggest_grouping,
)
from .inspection import Inspection, ProgressCallback, inspect_image, inspect_images, read_signatures
from .model import Counts, ImageEntry, ImageState, LabelCount
from .store import CountStore

KEPT_SETUP_COUNT = 5
_MAX_REFRESHED_COUNT = 20
_UNFINISHED_NOTES = {
    Status.DRAFT: "Someone started on this image but did not finish it.",
    Status.NEEDS_REWORK: "A reviewer sent this image back for rework.",
}
_ZERO_COUNT = LabelCount.create_exact(np.zeros((0, 2)), 1)


class Survey:
    """Every change is stored at once, and never in the directory. A person's finished annotation always wins."""

    def __init__(
        self,
        directory: Path,
        records: Sequence[ImageRecord] | None = None,
        *,
        assume_finished: bool = False,
        on_progress: ProgressCallback | None = None,
    ) -> None:
        """Read `records`, by default all images under `directory`, and the results that are stored for them."""
        if not directory.is_dir():
            raise FileError(directory, "not a directory")
        self.directory = directory = directory.resolve() if records is None else directory
        self.title = directory.name or str(directory)
        self.store = CountStore(directory)
        self.entries: dict[str, ImageEntry] = {}
        """By name, in natural order."""
        self._names = {
            record: _get_image_name(record, directory)
            for record in (find_image_records(directory) if records is None else records)
        }
        self._records = {
            name: record
            for record, name in sorted(self._names.items(), key=lambda item: compute_natural_sort_key(item[1]))
        }
        self._assume_finished = assume_finished
        self._are_external_files_complete = self._read_external_completeness()
        self._signatures = {name: read_signatures(record) for name, record in self._records.items()}
        self._inspections = inspect_images(self._records, self.store, on_progress)
        self._duplicate_sets = self._find_duplicate_sets()
        stored_grouping = self.store.read_values("settings").get("grouping")
        self.grouping = suggest_grouping(self._get_capture_times())
        if stored_grouping:
            self.grouping = Grouping(GroupBy(stored_grouping[0]), stored_grouping[1])
        self._is_grouping_overridden = False
        self.setup: CountSetup | None = None
        self._results: dict[str, ModelResult | FileError] = {}
        self._load_setup(next(iter(self.list_setups()), None))

    def list_setups(self) -> list[CountSetup]:
        """Return the setups that have been used on this directory, the latest first."""
        documents = self.store.read_values("setups")
        return [CountSetup.decode(key, documents[key], self.store.path) for key in reversed(documents)]

    def select_setup(self, setup: CountSetup) -> None:
        """Use the model counts of `setup`. Those of the last KEPT_SETUP_COUNT setups are kept."""
        self.store.write_values("setups", {setup.key: setup.encode()})
        for key in list(self.store.read_values("setups"))[:-KEPT_SETUP_COUNT]:
            self.store.delete_namespace(f"results/{key}")
            self.store.write_values("setups", {key: None})
        self._load_setup(setup)

    def _load_setup(self, setup: CountSetup | None) -> None:
        documents = self.store.read_values(f"results/{setup.key}") if setup else {}
        self.setup = setup
        self._results = {name: ModelResult.decode(document) for name, document in documents.items()}
        self._rebuild_entries()

    def list_pending_records(self, seed: int = 0) -> list[ImageRecord]:
        """Return the images that `setup` can count and has not, in counting order."""
        needs_exemplars = self.setup is None or self.setup.needs_image_exemplars
        pending = (
            entry
            for entry in self.entries.values()
            if entry.state is ImageState.PENDING and (not needs_exemplars or self.has_exemplars(entry.name))
        )
        return [entry.record for entry in interleave_groups(pending, seed)]

    def has_exemplars(self, name: str) -> bool:
        inspection = self._inspections[name]
        return isinstance(inspection, Inspection) and inspection.has_exemplars

    def add_result(self, record: ImageRecord, result: ModelResult | FileError) -> None:
        """Add a value of `count_records` for `setup`. A failure is not stored, so the next run retries the image."""
        assert self.setup is not None
        name = self._names[record]
        if isinstance(result, ModelResult):
            self.store.write_values(f"results/{self.setup.key}", {name: result.encode()})
        self._results[name] = result
        if self.entries[name].state not in (ImageState.CHECKED, ImageState.DUPLICATE, ImageState.EXCLUDED):
            self.entries[name] = self._create_entry(name, self.entries[name].group)

    def refresh_annotations(self) -> bool:
        """Read the annotation files that changed. Returns False, without reading, if a new Survey is needed.

        That is the case if an image changed, or so many annotations that reading them would take long.
        """
        signatures = {name: read_signatures(record) for name, record in self._records.items()}
        changed = [name for name in signatures if signatures[name] != self._signatures[name]]
        if len(changed) > _MAX_REFRESHED_COUNT or any(
            signatures[name][0] != self._signatures[name][0] for name in changed
        ):
            return False
        if any(isinstance(self._inspections[name], FileError) for name in changed):
            return False
        completeness = self._read_external_completeness()
        if changed or completeness != self._are_external_files_complete:
            self._signatures, self._are_external_files_complete = signatures, completeness
            self._inspections |= {name: inspect_image(self._records[name]) for name in changed}
            self._results = {
                name: result
                for name, result in self._results.items()
                if isinstance(result, ModelResult) or name not in changed
            }
            self._rebuild_entries()
        return True

    def set_grouping(self, grouping: Grouping) -> None:
        """Regroup all images, which discards renames and moves."""
        self.store.delete_namespace("image_groups")
        self.store.delete_namespace("group_names")
        self.grouping = grouping
        self._edit_groups("image_groups", {})

    def override_grouping(self, grouping: Grouping) -> None:
        """Use `grouping` in this object only. The stored groups are ignored and stay as they are."""
        self.grouping, self._is_grouping_overridden = grouping, True
        self._rebuild_entries()

    def preview_groups(self, grouping: Grouping) -> dict[str, str]:
        """Return image name -> group under `grouping`, without renames and moves."""
        return grouping.assign_groups(self._get_capture_times(), self.title)

    def rename_groups(self, new_names: Mapping[str, str]) -> None:
        """Images that join a group later get its new name too. Giving two groups one name merges them."""
        renames = {group: group for group in self.preview_groups(self.grouping).values()}
        renames |= self.store.read_values("group_names")
        for namespace, groups in (("group_names", renames), ("image_groups", self.store.read_values("image_groups"))):
            self._edit_groups(namespace, {key: new_names[group] for key, group in groups.items() if group in new_names})

    def move_images(self, names: Iterable[str], group: str) -> None:
        self._edit_groups("image_groups", dict.fromkeys(names, group))

    def _edit_groups(self, namespace: str, groups: Mapping[str, str]) -> None:
        # An edit pins the suggested grouping, which added images could otherwise change.
        self.store.write_values("settings", {"grouping": [self.grouping.group_by, self.grouping.gap_minutes]})
        self.store.write_values(namespace, groups)
        self._rebuild_entries()

    def can_include(self, name: str) -> bool:
        """Return whether `set_included` can put the image back. Only a reviewer can undo an exclusion in review."""
        is_optional = self.entries[name].state in (ImageState.DUPLICATE, ImageState.EXCLUDED)
        return is_optional and self._get_status(name) is not Status.EXCLUDED

    def set_included(self, names: Iterable[str], is_included: bool) -> None:
        """Leave images out of the results, or put them back. Including a duplicate counts it after all."""
        self.store.write_values(
            "inclusions",
            {name: is_included and (self.entries[name].state is ImageState.DUPLICATE or None) for name in names},
        )
        self._rebuild_entries()

    def _read_external_completeness(self) -> bool | None:
        return self._assume_finished or read_project(self.directory).external_files_complete

    def _get_capture_times(self) -> dict[str, datetime | None]:
        return {
            name: inspection.capture.time if isinstance(inspection, Inspection) else None
            for name, inspection in self._inspections.items()
        }

    def _find_duplicate_sets(self) -> list[list[str]]:
        fingerprints = {
            name: inspection.fingerprint
            for name, inspection in self._inspections.items()
            if isinstance(inspection, Inspection) and inspection.fingerprint is not None
        }
        names = list(fingerprints)
        return [[names[index] for index in indices] for indices in group_duplicates(list(fingerprints.values()))]

    def _rebuild_entries(self) -> None:
        renames, moves, inclusions = map(self.store.read_values, ("group_names", "image_groups", "inclusions"))
        if self._is_grouping_overridden:
            renames = moves = {}
        entries = {
            name: self._create_entry(name, moves.get(name, renames.get(group, group)))
            for name, group in self.preview_groups(self.grouping).items()
        }
        for name, is_included in inclusions.items():
            if name in entries and not is_included:
                entries[name] = replace(entries[name], state=ImageState.EXCLUDED, counts={}, note="Left out by a user.")
        for names in self._duplicate_sets:
            # The shortest name is the original of "a.jpg" and "a - Copy.jpg".
            candidates = sorted(
                (name for name in names if not entries[name].state.is_left_out),
                key=lambda name: (entries[name].state is not ImageState.CHECKED, len(name.rpartition("/")[2])),
            )
            for name in candidates[1:]:
                if not inclusions.get(name):
                    note = f"Same picture as {candidates[0]}."
                    entries[name] = replace(entries[name], state=ImageState.DUPLICATE, counts={}, note=note)
        self.entries = self._add_zero_counts(entries)

    def _add_zero_counts(self, entries: dict[str, ImageEntry]) -> dict[str, ImageEntry]:
        """Complete the checked images whose files do not record which labels were looked for.

        Another tool's file gets the labels that share a file with its own, so "ripe" implies "unripe" but not another
        crop. An image without any label gets those of its group.
        """
        related_labels: defaultdict[str, dict[str, LabelCount]] = defaultdict(dict)
        group_labels: defaultdict[str, dict[str, LabelCount]] = defaultdict(dict)
        for entry in entries.values():
            zeros = dict.fromkeys(entry.counts, _ZERO_COUNT)
            group_labels[entry.group] |= zeros
            for label in zeros if self._get_status(entry.name) is Status.EXTERNAL else ():
                related_labels[label] |= zeros
        setup_labels = {exemplar.label: _ZERO_COUNT for exemplar in (self.setup.exemplars if self.setup else ())}
        all_labels = {label: _ZERO_COUNT for labels in group_labels.values() for label in labels}
        for name, entry in entries.items():
            if entry.state is ImageState.CHECKED and not entry.counts:
                entries[name] = replace(entry, counts=(group_labels[entry.group] or all_labels) | setup_labels)
            elif entry.state is ImageState.CHECKED and self._get_status(name) is Status.EXTERNAL:
                zeros = {related: _ZERO_COUNT for label in entry.counts for related in related_labels[label]}
                entries[name] = replace(entry, counts={**zeros, **entry.counts})
        return entries

    def _get_status(self, name: str) -> Status | None:
        inspection = self._inspections[name]
        return inspection.status if isinstance(inspection, Inspection) else None

    def _create_entry(self, name: str, group: str) -> ImageEntry:
        record, inspection = self._records[name], self._inspections[name]
        if isinstance(inspection, FileError):
            return ImageEntry(record, name, group, ImageState.FAILED, note=_describe_failure(record, inspection))
        state, counts, note = self._choose_counts(name, inspection)
        checked_by = inspection.author if state is ImageState.CHECKED else ""
        size, signature = inspection.image_size, inspection.image_signature
        return ImageEntry(record, name, group, state, counts, note, checked_by, size, signature, inspection.capture)

    def _choose_counts(self, name: str, inspection: Inspection) -> tuple[ImageState, Counts, str]:
        if inspection.status is Status.EXCLUDED:
            return ImageState.EXCLUDED, {}, f"Excluded in review: {inspection.reason or 'no reason given'}"
        is_complete = inspection.is_ground_truth
        if inspection.status is Status.EXTERNAL and self._are_external_files_complete is not None:
            is_complete = self._are_external_files_complete
        if is_complete:
            return ImageState.CHECKED, inspection.counts, ""
        note, result = _UNFINISHED_NOTES.get(inspection.status, ""), self._results.get(name)
        if inspection.has_stored_estimates:
            return ImageState.AUTOMATIC, inspection.counts, note
        if isinstance(result, FileError):
            return ImageState.FAILED, {}, _describe_failure(self._records[name], result)
        inputs = inspection.image_signature, inspection.annotation_digest
        if result and (result.image_signature, result.annotation_digest) == inputs:
            return ImageState.AUTOMATIC, result.counts, f"{note} {result.warning}".strip()
        return ImageState.PENDING, {}, note


def _describe_failure(record: ImageRecord, error: FileError) -> str:
    return error.cause if error.path == record.image_path else f"{error.path.name}: {error.cause}"


def _get_image_name(record: ImageRecord, directory: Path) -> str:
    """An image outside `directory` is named after its annotation file, as in the output of `maskcount count`."""
    name = get_relative_name(record.image_path, directory)
    if not Path(name).is_absolute():
        return name
    suffix = record.image_path.suffix
    return get_relative_name(record.annotation_path.with_suffix(""), directory).removesuffix(suffix) + suffix
