"""A job's output folder: one run at a time, and a record of finished stages to resume from."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar, cast

from filelock import FileLock, Timeout

from xuncert.errors import OutputError, XuncertError
from xuncert.io.urls import Location, Url
from xuncert.io.write import renaming
from xuncert.io.write.output_policy import IsOwn, OutputPolicy, is_lost_to, set_aside, use_policy
from xuncert.io.write.remote import check_writable
from xuncert.io.write.targets import absolute_path
from xuncert.jobs.record import Record, digest, signature
from xuncert.jobs.sources import open_calibration
from xuncert.messages import shortlist

Progress = Callable[[str], AbstractContextManager[Any]]
"""From a stage's title to a context within which that stage runs."""
Written = TypeVar("Written", bound=Location)
_PRIVATE = ".xuncert"
_MAPS = (*renaming.RASTERS, ".geojson", ".gpkg")
_REPORT_MARK = b"<footer>Made by xuncert"


class Workspace(OutputPolicy):
    """Where a job writes, and how it shows what it is doing.

    Attributes:
        folder: Where the outputs go.
        private: A folder for what a stage hands to the next, and is no output.
        zarr_folder: Where Zarr stores go instead, if that is a URL.
        files: All outputs so far.
        notes: What the user should know about the folder.
    """

    def __init__(
        self, folder: Path, inputs: list[Location], progress: Progress, only: str | None = None
    ) -> None:
        """`only` is the user's name for the output of a job that has just one."""
        self.folder, self.private = folder, folder / _PRIVATE
        self._progress, self._only = progress, only
        self.zarr_folder: Url | None = None
        self.files: list[Location] = []
        self.notes: list[str] = []
        self._inputs = {path.resolve() for path in inputs}
        self._replaceable: set[Location] = set()

    def path(self, name: str, replacing: Location | None = None) -> Path:
        """Where the output `name` goes. Ask before any work is done: an input is refused.

        `replacing` is the one input that it may be.
        """
        path = self.folder / (self._only or name)
        if replacing and replacing.resolve() == path.resolve():
            self._replaceable.add(path.resolve())
        self._refuse_input(path)
        return path

    def cube_path(self, name: str) -> Location:
        """As `path`, for an output that may be a Zarr store at a URL."""
        if self.zarr_folder is None:
            return self.path(name)
        self._refuse_input(url := self.zarr_folder / name)
        check_writable(url)
        return url

    def protect_existing(self, final: Path, draft: Path | None, is_own: IsOwn | None) -> None:
        self._refuse_input(final)
        if final.resolve() not in self._replaceable:
            self._vacate(final, draft)

    def _vacate(self, final: Path, draft: Path | None) -> None:
        """A job with one output keeps no record, so its earlier files are known by content."""
        if final.is_file() and not _is_calibration_or_report(final):
            set_aside(final, draft)

    def _refuse_input(self, path: Location) -> None:
        if self.is_input(path) and path.resolve() not in self._replaceable:
            raise OutputError(
                f"{path} is an input of this job, and would be overwritten. "
                f"Choose another output with {'--zarr-out' if isinstance(path, Url) else '-o'}."
            )

    def is_input(self, path: Location) -> bool:
        return path.resolve() in self._inputs

    def stage(self, title: str, write: Callable[[], Sequence[Written]]) -> Sequence[Written]:
        """Call `write`, and return the files that it says it wrote. Later stages read those."""
        with self._progress(title), use_policy(self):
            return self._note_outputs(write())

    def _note_outputs(self, paths: Sequence[Written]) -> Sequence[Written]:
        self.files += [path for path in paths if path.parent != self.private]
        return paths


class _Resumable(Workspace):
    """Skips the stages that an identical run has finished, up to the first that it has not."""

    def __init__(
        self, folder: Path, inputs: list[Location], progress: Progress, record: Path, settings: Any
    ) -> None:
        super().__init__(folder, inputs, progress)
        self._record = Record(record, folder)
        self._others = [Record(p, folder) for p in self.private.glob("*.json") if p != record]
        run = digest([version("xuncert"), settings, [(str(p), signature(p)) for p in inputs]])
        is_same = self._record.run == run
        self._resumable = self._record.stages if is_same else {}
        self._begun = self._record.begun if is_same else {}
        self._record.run, self._record.stages = run, {}
        self._checkpoints = absolute_path(self.private / f"{record.stem}-drafts")
        self._kept: set[str] = set()
        self._moved: dict[str, list[str]] = {}

    def cube_path(self, name: str) -> Location:
        if isinstance(path := super().cube_path(name), Url):
            self._record.remote[str(path)] = path
        return path

    def stage(self, title: str, write: Callable[[], Sequence[Written]]) -> Sequence[Written]:
        record, earlier = self._record, self._resumable.get(title)
        if earlier is not None and all(map(record.is_intact, earlier)):
            record.stages[title] = earlier
            self.notes = [f"Kept from an identical earlier run: {', '.join(record.stages)}."]
            return self._note_outputs(cast("list[Written]", [*map(record.place_of, earlier)]))
        if title not in self._begun:
            shutil.rmtree(self._checkpoints, ignore_errors=True)
        self._kept = set(filter(record.is_intact, earlier or self._begun.get(title, [])))
        self._resumable, self._begun, record.begun = {}, {}, {title: sorted(self._kept)}
        record.save()
        paths = super().stage(title, write)
        written = {record.name_of(path): signature(path) for path in paths}
        record.stages[title], record.begun = list(written), {}
        record.files |= written
        record.save()
        shutil.rmtree(self._checkpoints, ignore_errors=True)
        return paths

    def checkpoint_folder(self) -> Path:
        self._checkpoints.mkdir(exist_ok=True)
        return self._checkpoints

    def has_finished(self, final: Path) -> bool:
        return final.name in self._kept

    def _vacate(self, final: Path, draft: Path | None) -> None:
        if final.parent != absolute_path(self.folder):  # a private file
            return
        name = final.name
        if name == renaming.TREE:
            self._move_maps_of_others()
        if self._record.is_intact(name):
            self._release(self._record, final, draft)
        elif owner := next((other for other in self._others if other.is_intact(name)), None):
            self._move_for(owner, final)
        else:
            set_aside(final, draft)
        if draft:
            self._record.add_to_journal(name, draft)

    def rename(self, old: Path, new: Path) -> None:
        """The records follow, so that each command still knows its files and its layer tree."""
        pairs = zip([old, *renaming.companions(old)], [new, *renaming.companions(new)], strict=True)
        names = {source.name: target.name for source, target in pairs}
        names |= {tree.name: tree.name for tree in renaming.trees_showing(old)}
        owned = {r: [*filter(r.is_intact, names)] for r in (self._record, *self._others)}
        super().rename(old, new)
        for record, own in owned.items():
            for name in own:
                del record.files[name]
                if ".kept-" not in names[name]:  # from now on, such a file is the user's
                    record.files[names[name]] = signature(self.folder / names[name])
            if own:
                record.save()

    def _move_maps_of_others(self) -> None:
        """Move even those whose names this run does not need: they would pass for its maps."""
        for owner in self._others:
            for name in sorted({name for names in owner.stages.values() for name in names}):
                path = self.folder / name
                if path.suffix in _MAPS and owner.is_intact(name) and not self.is_input(path):
                    self._move_for(owner, path)

    def _move_for(self, owner: Record, path: Path) -> None:
        """Keep another command's file under that command's name. Its next run clears it."""
        moved = path.with_name(f"{owner.command}_{path.name}")
        self._refuse_input(moved)
        for place in (moved, *renaming.companions(moved)):
            if owner.is_intact(place.name):
                self._release(owner, place)
                _remove(place)
            else:
                set_aside(place)
        self.rename(path, moved)
        self._moved.setdefault(owner.command, []).append(moved.name)

    def _release(self, owner: Record, path: Path, draft: Path | None = None) -> None:
        """Before a command's own file goes: no layer tree may be left to show another in its place.

        The command's own tree goes with it. For a tree that is the user's, the file is kept.
        """
        trees = renaming.trees_showing(path)
        own = [tree for tree in trees if owner.is_intact(tree.name)]
        for tree in own:
            tree.unlink()
        if trees != own and is_lost_to(path, draft):
            self.rename(path, kept := renaming.free_name(path))
            self._moved.setdefault("a layer tree of yours", []).append(kept.name)

    def note_moves(self) -> None:
        for whose, names in self._moved.items():
            first = sorted(names, key=lambda name: (name.endswith(_MAPS), name))
            self.notes.append(f"The files of {whose} are kept as {shortlist(first, 8)}.")

    def clear_superseded(self) -> None:
        """Remove what an earlier run wrote and this one did not, unless it has changed since.

        Beside this run's maps, the old ones would pass for its results.
        """
        record = self._record
        current = {name for names in record.stages.values() for name in names}
        old = [self.folder / n for n in record.files if n not in current and record.is_intact(n)]
        old = [path for path in old if path.parent == self.folder and not self.is_input(path)]
        for path in old:
            self._release(record, path)
        for path in (old := [path for path in old if path.exists()]):
            _remove(path)
        if old:
            self.notes.append(f"Removed {len(old)} file(s) of the run that this one replaces.")
        record.files = {name: record.files[name] for name in current}
        record.save()


@contextlib.contextmanager
def lock_workspace(
    folder: Path, inputs: list[Location], progress: Progress, command: str, settings: Any
) -> Iterator[Workspace]:
    """Lock `folder` for one run. The operating system frees the lock if the run is killed."""
    state, is_new = folder / _PRIVATE, not folder.exists()
    try:
        state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(state / "lock").acquire(timeout=0)
    except Timeout:
        raise OutputError(
            f"Another run is writing to {folder}. Wait for it to end, or choose another -o."
        ) from None
    except OSError as error:
        raise OutputError(
            f"{folder} cannot be the output folder: {error.strerror}. Choose another -o."
        ) from None
    with lock:
        for drafts in folder.glob(".xuncert-*.part"):  # of a run that was killed
            shutil.rmtree(drafts, ignore_errors=True)
        work = _Resumable(folder, inputs, progress, state / f"{command}.json", settings)
        try:
            yield work
        except BaseException:
            if is_new and list(folder.iterdir()) == [state]:
                shutil.rmtree(folder, ignore_errors=True)
            raise
        work.clear_superseded()
        work.note_moves()


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _is_calibration_or_report(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4096, 0))
        if _REPORT_MARK in file.read():
            return True
    try:
        with open_calibration(path):
            return True
    except (XuncertError, OSError, ValueError):
        return False
