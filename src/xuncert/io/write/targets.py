"""Where output goes: never over an input, and under its final name only when it is whole."""

import contextlib
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import xarray as xr

from xuncert.errors import OutputError

StrPath = str | os.PathLike[str]
Labelled = xr.Dataset | xr.DataArray


def write_text(text: str, path: StrPath) -> list[Path]:
    """Save text as UTF-8."""
    with staged(path) as draft:
        draft.write_bytes(text.encode())
    return [Path(path)]


@contextlib.contextmanager
def staged(path: StrPath, source: Labelled | None = None) -> Iterator[Path]:
    """An absolute, unique path to write to, which becomes `path` if the block succeeds.

    Args:
        path: The final name. Missing folders are made.
        source: What is being written. Its input files are not overwritten.
    """
    final = absolute(path)
    refuse_inputs([final], source)
    with scratch(final.parent, Path(path)) as folder:
        draft = folder / "draft"
        yield draft
        if draft.is_dir() and final.is_dir():  # a rename cannot replace a folder
            final.rename(folder / "replaced")
        publish(draft, final)


@contextlib.contextmanager
def scratch(folder: Path, output: Path) -> Iterator[Path]:
    """A hidden folder within `folder` for the drafts of `output`, which errors will name."""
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
        with contextlib.suppress(OSError):  # out of reach of tasks that outlive a failed pass
            drafts = drafts.rename(drafts.with_suffix(".old.part"))
        shutil.rmtree(drafts, ignore_errors=True)


def publish(draft: Path, final: Path) -> None:
    """Give a finished file its name, and drop the statistics that QGIS kept of the last one."""
    draft.replace(final)
    for sidecar in (".aux.xml", ".ovr"):
        final.with_name(final.name + sidecar).unlink(missing_ok=True)


def require_room(draft: Path, size: int) -> None:
    """Fail before the work rather than after it, if `size` bytes cannot fit."""
    free = shutil.disk_usage(draft.parent).free
    if free < size:
        raise OSError(
            f"No space left on device: it needs {size / 1e6:,.1f} MB, "
            f"and {free / 1e6:,.1f} MB are free"
        )


def absolute(path: StrPath) -> Path:
    """`path` as workers, which have another working folder, must be given it."""
    return Path(path).expanduser().absolute()


def refuse_inputs(paths: Iterable[Path], source: Labelled | None) -> None:
    """Raise if one of the paths is, or holds, a file that `source` came from or still reads."""
    existing = {path.resolve(): path for path in paths if path.exists()}
    if source is None or not existing:
        return
    for read in _inputs_of(source):
        for place in existing.keys() & {read, *read.parents}:
            raise OutputError(
                f"{existing[place]} is an input of what is being written, "
                "and inputs are never overwritten. Choose another path."
            )


def _inputs_of(obj: Labelled) -> set[Path]:
    variables = obj.variables if isinstance(obj, xr.Dataset) else {None: obj.variable}
    names = {part.encoding.get("source") for part in (obj, *variables.values())}
    names |= {*obj.encoding.get("sources", ())}
    finder = _PathFinder()
    finder.dump([v._data for v in variables.values() if v.chunks is None and not v._in_memory])
    graph: Any = obj.__dask_graph__()  # type: ignore[no-untyped-call]
    if graph:
        finder.dump([graph.layers[name] for name, uses in graph.dependencies.items() if not uses])
    return {Path(name).resolve() for name in names | finder.paths if isinstance(name, str | Path)}


class _PathFinder(cloudpickle.Pickler):  # type: ignore[misc]
    """Collects the paths in lazy readers. Each backend keeps its own elsewhere, but all pickle."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.paths: set[str | Path] = set()

    def persistent_id(self, obj: object) -> int | None:
        if isinstance(obj, Path) or (isinstance(obj, str) and _looks_like_a_path(obj)):
            self.paths.add(obj)
        return 0 if isinstance(obj, np.ndarray | Path) else None


def _looks_like_a_path(text: str) -> bool:
    return ("." in text or os.sep in text) and os.path.exists(text)  # noqa: PTH110, never raises
