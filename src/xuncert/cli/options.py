"""Options made from the fields of the job models, so that commands and catalogs never differ."""

import functools
import inspect
import typing
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer
from pydantic import BaseModel

from xuncert.cube.hints import Hints
from xuncert.errors import OptionError
from xuncert.jobs.specs.base import Cluster

Given: TypeAlias = dict[str, Any]
"""The options of a group that the user gave, as text, by field name."""
Command = Callable[..., None]

Out = Annotated[Path, typer.Option("--out", "-o", help="The folder to write to.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan, and do nothing.")]
Observed = Annotated[
    list[Path] | None,
    typer.Option(help="The observations, if they are in other files.", show_default=False),
]


@dataclass(frozen=True)
class Group:
    """An option for each field of `model` that has a description, under one heading in --help."""

    model: type[BaseModel]
    heading: str | None = None
    without: Collection[str] = ()
    prefix: str = ""

    def parameters(self) -> dict[str, inspect.Parameter]:
        return {
            name: self._parameter(name, field.description, field.annotation, field.default)
            for name, field in self.model.model_fields.items()
            if field.description and name not in self.without
        }

    def _parameter(self, name: str, text: str, annotation: Any, default: Any) -> inspect.Parameter:
        kinds = [annotation, *typing.get_args(annotation)]
        repeats = any(typing.get_origin(kind) is list for kind in kinds)
        kind: Any = bool if bool in kinds else list[str] if repeats else str
        has_default = isinstance(default, str | int | float) and kind is str
        option = typer.Option(
            "--" + (self.prefix + name).replace("_", "-"),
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


def with_options(**groups: Group) -> Callable[[Command], Command]:
    """Replace each named `Given` parameter of a command by the options of its group."""

    def decorate(command: Command) -> Command:
        expanded = {key: group.parameters() for key, group in groups.items()}

        @functools.wraps(command)
        def wrapper(**values: Any) -> None:
            for key, parameters in expanded.items():
                found = {name: values.pop(each.name) for name, each in parameters.items()}
                values[key] = {name: v for name, v in found.items() if v is not None and v != []}
            command(**values)

        own = [p for p in inspect.signature(command).parameters.values() if p.name not in groups]
        parameters = [*own, *(p for group in expanded.values() for p in group.values())]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in parameters}
        return wrapper

    return decorate


def refuse_expanded_globs(words: Sequence[str]) -> None:
    """In `today.nc --history runs/*.nc`, all runs but the first would be taken as the forecast."""
    if not words or words[0].startswith("-"):
        return
    for option, first, second in zip(words, words[1:], words[2:], strict=False):
        if option in _OF_FILES and not second.startswith("-"):
            raise OptionError(
                f"{option} takes one value, but is followed by {first} and {second}. Quote a glob, "
                f"as in {option} 'runs/*.nc', or repeat {option} for each file."
            )


def source(path: object, observed: list[Path] | None, hints: Given) -> Given:
    """A data set's catalog entry, from a command's arguments."""
    return {"path": path, "observed": observed or [], **hints}
