"""Options made from the fields of the job models, so that commands and catalogs never differ."""

import functools
import glob
import inspect
import pkgutil
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import typer
from pydantic import BaseModel

from xuncert.cube.hints import Hints
from xuncert.errors import OptionError
from xuncert.jobs.specs.base import Cluster
from xuncert.jobs.specs.storage import PAIR

Given: TypeAlias = dict[str, Any]
"""The options of a group that the user gave, as text, by field name."""

Out = Annotated[str, typer.Option("--out", "-o", help="The folder to write to.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and do nothing.")]
Observed = Annotated[
    list[str] | None,
    typer.Option(help="The observations, if they are in other files.", show_default=False),
]
StorageOptions = Annotated[
    list[str] | None,
    typer.Option(
        help="fsspec's options for URLs, as in anon=true, or as JSON. Repeatable.",
        metavar="KEY=VALUE",
        show_default=False,
    ),
]


@dataclass(frozen=True)
class Group:
    """An option for each field of `model` that has a description, under one heading in --help.

    A model that is slow to import is given as `"module:name"`.
    """

    model: type[BaseModel] | str
    heading: str | None = None
    without: Collection[str] = ()
    prefix: str = ""

    def parameters(self) -> dict[str, inspect.Parameter]:
        model = pkgutil.resolve_name(self.model) if isinstance(self.model, str) else self.model
        return {
            name: self._parameter(name, field.description, field.annotation, field.default)
            for name, field in model.model_fields.items()
            if field.description and name not in self.without
        }

    def _parameter(self, name: str, text: str, annotation: Any, default: Any) -> inspect.Parameter:
        kinds = [annotation, *typing.get_args(annotation)]
        repeats = any(typing.get_origin(kind) is list for kind in kinds)
        kind: Any = bool if bool in kinds else list[str] if repeats else str
        has_default = isinstance(default, str | int | float) and kind is str
        flag = (self.prefix + name).replace("_", "-")
        option = typer.Option(
            f"--{flag}/--no-{flag}" if default is True else f"--{flag}",
            help=f"{text} Default: {default}." if has_default else text,
            metavar=None if kind is bool else "VALUE",
            rich_help_panel=self.heading,
            hidden=bool(self.prefix),
            show_default=False,
        )
        return inspect.Parameter(
            self.prefix + name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, option],
        )


HINTS = Group(Hints, "How to read the files", without=("threshold", "below"))
CLUSTER = Group(Cluster, "Where to run")
_OF_FILES = ("--history", "--history-observed", "--observed", "--predictor")


@dataclass(frozen=True)
class Command:
    """A command's function, and the group of options behind each of its `Given` parameters."""

    function: Callable[..., None]
    groups: Mapping[str, Group]

    def for_typer(self) -> Callable[..., None]:
        """The function with a parameter per option, in place of one per group."""
        expanded = {key: group.parameters() for key, group in self.groups.items()}

        @functools.wraps(self.function)
        def wrapper(**values: Any) -> None:
            for key, parameters in expanded.items():
                found = {name: values.pop(each.name) for name, each in parameters.items()}
                values[key] = {name: v for name, v in found.items() if v is not None and v != []}
            self.function(**values)

        declared = inspect.signature(self.function).parameters.values()
        parameters = [p for p in declared if p.name not in self.groups]
        parameters += [p for group in expanded.values() for p in group.values()]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
        return wrapper


def with_options(**groups: Group) -> Callable[[Callable[..., None]], Command]:
    """Make a `Command` of a function."""
    return functools.partial(Command, groups=groups)


def refuse_expanded_globs(words: Sequence[str]) -> None:
    """Refuse `today.nc --history runs/*.nc`, where the shell's list would spill into FORECAST."""
    if not words or words[0].startswith("-"):
        return
    for option, first, second in zip(words, words[1:], words[2:], strict=False):
        if option in _OF_FILES and not second.startswith("-"):
            raise OptionError(
                f"{option} takes one value, but is followed by {first} and {second}. Quote a glob, "
                f"as in {option} 'runs/*.nc', or repeat {option} for each file."
            )


def refuse_loose_storage_options(words: Sequence[str]) -> None:
    """Refuse `--storage-options key=a secret=b`, where the secret would be taken for a file."""
    for before, first, second in zip(["", *words], words, words[1:], strict=False):
        is_value = before == "--storage-options" or first.startswith("--storage-options=")
        if is_value and PAIR.match(second) and not second.startswith("-") and not glob.glob(second):  # noqa: PTH207
            raise OptionError(
                "--storage-options takes one value. Repeat it, or join the pairs with commas and "
                "no spaces."
            )


def source_entry(path: object, observed: list[str] | None, hints: Given) -> Given:
    """A data set's catalog entry, from a command's arguments."""
    return {"path": path, "observed": observed or [], **hints}
