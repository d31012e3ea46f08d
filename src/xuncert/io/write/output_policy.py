"""The policy that writers follow for existing files: keep them, replace them, or resume from them.

A writer that is called from Python replaces the file that its caller named, and keeps a user's file
under any name that it chose itself. A job knows what it wrote before, and has its own policy.
"""

import contextlib
import filecmp
import os
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

from xuncert.errors import XuncertWarning
from xuncert.io.write import renaming

IsOwn = Callable[[Path], bool]
"""Tells from a file's content whether xuncert wrote it."""


class OutputPolicy:
    """The policy outside a job. A job's `Workspace` overrides it."""

    def protect_existing(self, final: Path, draft: Path | None, is_own: IsOwn | None) -> None:
        """Save what is at `final`, which is about to be replaced by `draft`, or removed."""
        if is_own and final.is_file() and not is_own(final):
            set_aside(final, draft)

    def rename(self, old: Path, new: Path) -> None:
        """Give a file that is kept another name, by which the layer trees then load it."""
        renaming.rename(old, new)

    def checkpoint_folder(self) -> Path | None:
        """A folder in which finished drafts outlast a killed run, if the run can be resumed."""
        return None

    def has_finished(self, final: Path) -> bool:
        """Whether an identical run, which this one resumes, has already written `final`."""
        return False


_CURRENT: ContextVar[OutputPolicy] = ContextVar("output_policy")


def current_policy() -> OutputPolicy:
    return _CURRENT.get(OutputPolicy())


@contextlib.contextmanager
def use_policy(policy: OutputPolicy) -> Iterator[None]:
    """Within the block, every writer follows `policy`."""
    token = _CURRENT.set(policy)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def is_lost_to(path: Path, draft: Path | None) -> bool:
    """Whether there is anything at `path` that `draft` does not hold too."""
    return os.path.lexists(path) and not (
        draft and path.exists() and filecmp.cmp(path, draft, False)
    )


def set_aside(path: Path, draft: Path | None = None) -> None:
    """Give a file a free name such as `scores.kept-1.csv`, unless `draft` has the same content."""
    if not is_lost_to(path, draft):
        return
    current_policy().rename(path, kept := renaming.free_name(path))
    warnings.warn(
        f"{path.name} was not written by xuncert, or has changed since. It is kept as {kept.name}.",
        XuncertWarning,
        stacklevel=2,
    )
