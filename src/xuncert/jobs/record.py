"""What one command has written in an output folder, and how far its last run came."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from xuncert.io.urls import Location, Url
from xuncert.io.write import write_text


class Record:
    """A JSON file that is saved between stages, and a journal with a line for each file since.

    Attributes:
        command: Whose record it is.
        run: A digest of the last run's settings and inputs.
        stages: The files of each stage that the run finished.
        begun: The same for the stage that it did not finish, if any.
        files: The signature of each file when it was written.
        remote: The outputs of this run that are at URLs, by their names in the record.
    """

    def __init__(self, path: Path, folder: Path) -> None:
        self._path, self._journal, self._folder = path, path.with_suffix(".journal"), folder
        self.command, self.run = path.stem, ""
        self.stages: dict[str, list[str]] = {}
        self.begun: dict[str, list[str]] = {}
        self.files: dict[str, str] = {}
        self.remote: dict[str, Url] = {}
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # keep what was read
            state = json.loads(path.read_bytes())
            self.files, self.stages = dict(state["files"]), dict(state["stages"])
            self.run, self.begun = state["run"], dict(state.get("begun", {}))
            for name, written in map(json.loads, self._journal.read_bytes().splitlines()):
                if self._matches(name, written):  # else the run was killed before the rename
                    self.files[name] = written
                    for names in self.begun.values():
                        names.append(name)

    def name_of(self, path: Location) -> str:
        return str(path if isinstance(path, Url) else path.relative_to(self._folder))

    def place_of(self, name: str) -> Location:
        return self.remote.get(name) or self._folder / name

    def is_intact(self, name: str) -> bool:
        """Whether the command wrote this file, and nothing has changed it since."""
        return name in self.files and self._matches(name, self.files[name])

    def add_to_journal(self, name: str, draft: Path) -> None:
        """Note a file just before it gets its name, so that a killed run still knows it."""
        self.files[name] = signature(draft)
        with self._journal.open("a", encoding="utf-8") as journal:
            journal.write(json.dumps([name, self.files[name]]) + "\n")

    def save(self) -> None:
        state = {"run": self.run, "stages": self.stages, "begun": self.begun, "files": self.files}
        write_text(json.dumps(state), self._path)
        self._journal.unlink(missing_ok=True)

    def _matches(self, name: str, written: str) -> bool:
        path = self.place_of(name)
        return path.exists() and signature(path) == written


def signature(path: Location) -> str:
    """A hash that changes whenever a file, or any file of a Zarr store, does."""
    if isinstance(path, Url):
        return path.signature()
    files = sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path]
    return digest([(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files)])


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:20]
