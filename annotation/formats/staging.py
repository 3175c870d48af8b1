"""An export is written to a hidden directory and renamed when complete, so a failure or a kill leaves no part of it."""

from __future__ import annotations

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..dataset import EXPORT_MANIFEST_NAME, list_directory
from ..errors import FileError, describe_os_error

_STAGING_SUFFIX = ".maskcount-export"


class StagedOutput:
    """The files of one export. Names are relative POSIX paths. Several threads may write at once."""

    def __init__(self, output: Path, *, is_single_file: bool) -> None:
        self.output = output
        self.file_name = output.name if is_single_file else None
        """The name of the annotation file if `output` is a file instead of a directory."""
        self.image_directory = f"{output.stem}_images" if is_single_file else "images"
        self.manifest_name = f"{output.name}.manifest" if is_single_file else EXPORT_MANIFEST_NAME
        self.checksums: dict[str, str] = {}
        self._destination = output.parent if is_single_file else output
        # An existing directory may be a mount point, which a rename cannot replace.
        parent = output if output.is_dir() else output.parent
        self._prefix = f".{hashlib.sha256(os.fsencode(output.absolute().name)).hexdigest()[:8]}."
        self._root = parent / f"{self._prefix}{secrets.token_hex(4)}{_STAGING_SUFFIX}"
        self._directories = {""}

    @contextmanager
    def stage_files(self) -> Iterator[None]:
        """Remove the staged files when the block ends, unless `publish_files` has moved them."""
        try:
            with self._translate_errors():
                self._check_destination()
                self._root.parent.mkdir(parents=True, exist_ok=True)
                for stale_path in self._root.parent.glob(f"{self._prefix}*{_STAGING_SUFFIX}"):
                    shutil.rmtree(stale_path, ignore_errors=True)
                self._root.mkdir()
            yield
        finally:
            shutil.rmtree(self._root, ignore_errors=True)

    def write_file(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        self.create_directory(name.rpartition("/")[0])
        digest = hashlib.sha256()
        with self._translate_errors(), (self._root / name).open("xb") as file:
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
            with self._translate_errors():
                (self._root / name).mkdir(exist_ok=True)
            self._directories.add(name)

    def publish_files(self) -> None:
        with self._translate_errors():
            self._check_destination()
            if not self._destination.exists():
                self._root.rename(self._destination)
                return
            for path in sorted(self._root.iterdir(), key=lambda path: path.name == self.manifest_name):
                path.rename(self._destination / path.name)

    def _check_destination(self) -> None:
        if self.file_name is not None:
            paths = [self._destination / name for name in (self.file_name, self.image_directory, self.manifest_name)]
        else:
            paths = [] if self.output.is_dir() and not any(list_directory(self.output)) else [self.output]
        for path in filter(os.path.lexists, paths):
            raise FileError(path, "it already exists, and an export never overwrites; choose a new or empty location")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FileError(self.output, f"cannot write: {describe_os_error(error)}") from error
