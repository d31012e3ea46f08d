"""Write output safely: never over an input, and under its final name only once it is complete."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import xarray as xr

from xuncert.errors import OutputError
from xuncert.io.urls import Location, Url, absolute
from xuncert.io.write.lazy_inputs import input_paths
from xuncert.io.write.output_policy import IsOwn, current_policy
from xuncert.io.write.renaming import sidecars

StrPath = str | os.PathLike[str]
Labelled = xr.Dataset | xr.DataArray


def write_text(text: str, path: StrPath) -> list[Path]:
    """Save text as UTF-8."""
    with atomic_write(path) as draft:
        draft.write_bytes(text.encode())
    return [Path(path)]


@contextlib.contextmanager
def atomic_write(path: StrPath, source: Labelled | None = None) -> Iterator[Path]:
    """Yield a unique absolute path to write to, and rename it to `path` if the block succeeds.

    Args:
        path: The final name. Missing folders are made.
        source: What is being written. Its input files are not overwritten.
    """
    final = absolute_path(path)
    refuse_inputs([final], source)
    with draft_folder(final.parent, Path(path)) as folder:
        draft = folder / "draft"
        yield draft
        publish(draft, final)


@contextlib.contextmanager
def draft_folder(folder: Path, output: Path) -> Iterator[Path]:
    """Yield a hidden temporary folder within `folder`. Errors in writing there name `output`."""
    drafts = folder / f".xuncert-{secrets.token_hex(6)}.part"
    try:
        drafts.mkdir(parents=True)
        yield drafts
    except OSError as error:
        failed = Path(os.fsdecode(error.filename or folder))
        if not (failed.is_relative_to(folder) or folder.is_relative_to(failed)):
            raise  # a lazy input has failed, not the output
        raise OutputError(
            f"Cannot write {output}: {error.strerror or error}. "
            "Choose a place that is writable and has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):  # so that tasks of a failed pass cannot write there
            drafts = drafts.rename(drafts.with_suffix(".old.part"))
        shutil.rmtree(drafts, ignore_errors=True)


def publish(draft: Path, final: Path, is_own: IsOwn | None = None) -> None:
    """Rename a finished file, and delete the statistics and overviews of the file it replaces.

    Give `is_own` if the user did not choose the name, so that a file of theirs is kept.
    """
    current_policy().protect_existing(final, draft, is_own)
    if draft.is_dir() and final.is_dir():  # a rename cannot replace a folder
        final.rename(draft.with_name("replaced"))
    draft.replace(final)
    for sidecar in sidecars(final):
        sidecar.unlink(missing_ok=True)


def remove_outdated(final: Path, is_own: IsOwn) -> None:
    """Remove an output that is out of date. A file of the user's by that name is kept."""
    current_policy().protect_existing(final, None, is_own)
    final.unlink(missing_ok=True)


def require_room(draft: Path, size: int) -> None:
    """Fail before the work rather than after it, if `size` bytes cannot fit."""
    free = shutil.disk_usage(draft.parent).free
    if free < size:
        raise OSError(
            f"No space left on device: it needs {size / 1e6:,.1f} MB, "
            f"and {free / 1e6:,.1f} MB are free"
        )


def absolute_path(path: StrPath) -> Path:
    """The absolute path of an output that must be local."""
    if isinstance(place := absolute(path), Url):
        raise OutputError(
            f"{place} is a URL, and only Zarr can be written to one: use to_zarr(), or --zarr-out "
            "in a command. Write this output to a local path, and upload it."
        )
    return place


def refuse_inputs(paths: Iterable[Location], source: Labelled | None) -> None:
    """Raise if one of the paths is, or holds, a file that `source` came from or still reads."""
    existing = {path.resolve(): path for path in paths if path.exists()}
    if source is None or not existing:
        return
    for read in input_paths(source):
        for place in existing.keys() & {read, *(read.parents if isinstance(read, Path) else ())}:
            raise OutputError(
                f"{existing[place]} is an input of what is being written, "
                "and inputs are never overwritten. Choose another path."
            )
