"""An export is written to a hidden directory and renamed when complete, so a failure or a kill leaves no part of it."""

from __future__ import annotations

import hashlib
import os
import secrets
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..dataset import EXPORT_MANIFEST_NAME, list_directory
from ..errors import FileError, translate_os_errors
from ..locks import REFRESH_INTERVAL_SECONDS, FileLock
from ..platforms import replace_file

_STAGING_SUFFIX = ".maskcount-export"


class StagedOutput:
    """The files of one export. Names are relative POSIX paths. Several threads may write at once."""

    def __init__(self, output: Path, *, is_single_file: bool, has_images: bool) -> None:
        self.output = output
        self.file_name = output.name if is_single_file else None
        """The name of the annotation file if `output` is a file instead of a directory."""
        self.image_directory = f"{output.stem}_images" if is_single_file else "images"
        self.has_images = has_images
        self.manifest_name = f"{output.name}.manifest" if is_single_file else EXPORT_MANIFEST_NAME
        self.checksums: dict[str, str] = {}
        self._destination = output.parent if is_single_file else output
        # An existing directory may be a mount point, which a rename cannot replace.
        parent = output if output.is_dir() else output.parent
        self._prefix = f".{hashlib.sha256(os.fsencode(output.absolute().name)).hexdigest()[:8]}."
        self._root = parent / f"{self._prefix}{secrets.token_hex(4)}{_STAGING_SUFFIX}"
        self._directories = {""}
        # A lock is shared within one process and user name, so the name is unique to this export.
        self._lock = FileLock(parent / f"{self._prefix[1:]}export", self._root.name)

    @contextmanager
    def stage_files(self) -> Iterator[None]:
        """Remove the staged files when the block ends, unless `publish_files` has moved them."""
        with translate_os_errors(self.output, "write"):
            self._check_destination()
            self._root.parent.mkdir(parents=True, exist_ok=True)
        if not self._lock.acquire():
            raise FileError(self.output, "another export is writing to it; wait for that, or choose another location")
        has_ended = threading.Event()
        refresher = threading.Thread(target=self._refresh_lock, args=[has_ended], name="export-lock")
        refresher.start()
        try:
            with translate_os_errors(self.output, "write"):
                for stale_path in self._root.parent.glob(f"{self._prefix}*{_STAGING_SUFFIX}"):
                    shutil.rmtree(stale_path, ignore_errors=True)
                self._root.mkdir()
            yield
        finally:
            has_ended.set()
            refresher.join()
            shutil.rmtree(self._root, ignore_errors=True)
            self._lock.release()

    def write_file(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        self.create_directory(name.rpartition("/")[0])
        digest = hashlib.sha256()
        with translate_os_errors(self.output, "write"), (self._root / name).open("xb") as file:
            for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
        self.checksums[name] = digest.hexdigest()

    def write_text(self, name: str, chunks: Iterable[str]) -> None:
        self.write_file(name, (chunk.encode(errors="backslashreplace") for chunk in chunks))

    def create_directory(self, name: str) -> None:
        """Create the directory and its parents, but never the staging directory: that would hide its removal."""
        if name not in self._directories:
            self.create_directory(name.rpartition("/")[0])
            with translate_os_errors(self.output, "write"):
                (self._root / name).mkdir(exist_ok=True)
            self._directories.add(name)

    def publish_files(self) -> None:
        with translate_os_errors(self.output, "write"):
            self._check_destination()
            # The lock expires while a machine sleeps, and another export then removes the staged files.
            if not self._lock.refresh():
                raise FileError(self.output, "cannot write: another export took it over, or its directory was removed")
            if not self._destination.exists():
                replace_file(self._root, self._destination)
                return
            for path in sorted(self._root.iterdir(), key=lambda path: path.name == self.manifest_name):
                replace_file(path, self._destination / path.name)

    def _refresh_lock(self, has_ended: threading.Event) -> None:
        while not has_ended.wait(REFRESH_INTERVAL_SECONDS):
            self._lock.refresh()

    def _check_destination(self) -> None:
        if self.file_name is not None:
            names = [self.file_name, self.manifest_name, *([self.image_directory] if self.has_images else [])]
            paths = [self._destination / name for name in names]
        else:
            paths = [] if self.output.is_dir() and not any(list_directory(self.output)) else [self.output]
        for path in filter(os.path.lexists, paths):
            raise FileError(path, "it already exists, and an export never overwrites; choose a new or empty location")
