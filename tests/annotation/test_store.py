import errno
import os
import queue
import threading
from pathlib import Path

import pytest
from PIL import Image

from maskcount.annotation import recovery
from maskcount.annotation import store as document_store
from maskcount.annotation.dataset import ImageRecord, find_image_records
from maskcount.annotation.edits import add_point
from maskcount.annotation.labelme import read_labelme_annotation
from maskcount.annotation.store import DocumentStore, SaveOutcome


class ObservedStore(DocumentStore):
    def __init__(self):
        self.outcomes = queue.Queue()
        super().__init__(lambda _, outcome, detail: self.outcomes.put((outcome, detail)))

    def wait_for_outcome(self, expected):
        while True:
            outcome, detail = self.outcomes.get(timeout=20)
            if outcome is expected:
                return detail


@pytest.fixture
def record(tmp_path):
    directory = tmp_path / "card"
    directory.mkdir()
    Image.new("RGB", (64, 48)).save(directory / "a.png")
    return ImageRecord(directory / "a.png", directory / "a.json")


@pytest.fixture
def create_store(monkeypatch):
    monkeypatch.setattr(document_store, "RETRY_INTERVAL_SECONDS", 0.03)
    stores = []
    yield lambda: stores.append(ObservedStore()) or stores[-1]
    for store in stores:
        store.close()


def add_berry(annotation, x):
    return add_point(annotation, (x, 5), "berry", 4)


def test_edits_to_a_vanished_directory_survive_a_restart_and_are_written_on_its_return(record, create_store, tmp_path):
    store, directory = create_store(), record.image_path.parent
    annotation = store.load_annotation(record)
    directory.rename(tmp_path / "pulled")
    directory.mkdir()  # The empty mount point.
    store.save_annotation(record, add_berry(annotation, 10))
    assert "no longer reachable" in store.wait_for_outcome(SaveOutcome.DEFERRED)
    store.close()
    assert not list(directory.iterdir())

    store = create_store()
    store.save_annotation(record, add_berry(store.load_annotation(record), 20))
    store.flush()
    directory.rmdir()
    (tmp_path / "pulled").rename(directory)
    store.wait_for_outcome(SaveOutcome.SAVED)
    assert record.read_annotation().counts == {"berry": 2}
    assert sorted(path.name for path in directory.iterdir()) == ["a.json", "a.png"]
    assert not list(store.recovery_directory.iterdir())
    assert not store.is_changed_on_disk(record)


def test_edit_of_a_renamed_image_gets_a_true_message_and_can_be_discarded(record, create_store):
    store = create_store()
    annotation = store.load_annotation(record)
    record.image_path.rename(record.image_path.with_name("b.png"))
    store.save_annotation(record, add_berry(annotation, 10))
    assert "renamed, moved or deleted" in store.wait_for_outcome(SaveOutcome.DEFERRED)
    store.discard(record)
    assert not list(store.recovery_directory.iterdir())


def test_full_disk_keeps_the_file_and_retries(record, create_store, monkeypatch):
    store = create_store()
    record.write_annotation(add_berry(record.read_annotation(), 10))
    edited = add_berry(store.load_annotation(record), 20)

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        store.save_annotation(record, edited)
        assert "No space left" in store.wait_for_outcome(SaveOutcome.UNSAVED)
        assert store.has_unsaved_edits
        assert store.load_annotation(record) is edited
        assert record.read_annotation().counts == {"berry": 1}
    store.wait_for_outcome(SaveOutcome.SAVED)
    assert record.read_annotation().counts == {"berry": 2}


def test_edits_go_to_a_recovery_file_while_the_storage_blocks(record, create_store, monkeypatch):
    store, is_reconnected, write_atomically = create_store(), threading.Event(), recovery.write_atomically

    def write_after_reconnection(path, content, **options):
        if path == record.annotation_path:
            is_reconnected.wait()
        write_atomically(path, content, **options)

    monkeypatch.setattr(recovery, "write_atomically", write_after_reconnection)
    monkeypatch.setattr(document_store, "WRITE_TIMEOUT_SECONDS", 0.1)
    for x in (10, 20):
        store.save_annotation(record, add_berry(store.load_annotation(record), x))
        store.flush()
    assert "does not respond" in store.wait_for_outcome(SaveOutcome.DEFERRED)
    assert not store.has_unsaved_edits
    is_reconnected.set()
    store.wait_for_outcome(SaveOutcome.SAVED)
    assert record.read_annotation().counts == {"berry": 2}
    assert not list(record.image_path.parent.glob("*.conflict-*"))


def test_concurrent_change_is_kept_as_a_copy(record, create_store):
    store = create_store()
    annotation = store.load_annotation(record)
    record.write_annotation(add_berry(annotation, 40))
    assert store.is_changed_on_disk(record)
    store.save_annotation(record, add_berry(annotation, 10))
    store.flush()
    copy_path = Path(store.wait_for_outcome(SaveOutcome.CONFLICT))
    assert read_labelme_annotation(copy_path).objects.centers.tolist() == [[40, 5]]
    assert record.read_annotation().objects.centers.tolist() == [[10, 5]]
    assert find_image_records(record.image_path.parent) == [record]


def test_own_saves_are_no_conflict(record, create_store):
    store = create_store()
    annotation = store.load_annotation(record)
    for x in (10, 20, 30):
        annotation = add_berry(annotation, x)
        store.save_annotation(record, annotation)
        store.flush()
        assert not store.is_changed_on_disk(record)
    assert len(list(record.image_path.parent.iterdir())) == 2
