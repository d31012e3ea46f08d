"""`data_catalog.yaml`: named data sets, and jobs on them."""

import re
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from xuncert.errors import LimitError, OptionError, XuncertError
from xuncert.io.urls import Location, absolute
from xuncert.jobs.specs.base import Job, Source
from xuncert.jobs.specs.forecasts import CalibrateJob, FitJob, UpdateJob, VerifyJob
from xuncert.jobs.specs.mapping import MapJob
from xuncert.jobs.specs.series import ForecastJob
from xuncert.jobs.specs.storage import Storage
from xuncert.messages import suggestion
from xuncert.options import Spec

JOB_TYPES: dict[str, type[Job]] = {
    "calibrate": CalibrateJob,
    "fit": FitJob,
    "forecast": ForecastJob,
    "map": MapJob,
    "update": UpdateJob,
    "verify": VerifyJob,
}
"""The types of job, by the name of their command."""

NAME = "data_catalog.yaml"
BUILT_IN = Path(__file__).parents[1] / NAME
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 1_000_000, 20, 200_000
_FOLDER_NAME = re.compile(r"\w[\w.+ -]{0,99}")
_NOT_DECIMAL = re.compile(r"[-+]?(\d[\d_]*(:\d+)+(\.\d*)?|0\d\d+)")


class _Loader(yaml.SafeLoader):
    """Leaves `10:00:00` and `012` as text, which YAML 1.1 reads in base 60 and in base 8."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_text = kind is yaml.ScalarNode and _NOT_DECIMAL.fullmatch(value)
        return super().resolve(kind, value, (False, True) if is_text else implicit)


class _Sections(Storage):
    datasets: dict[str, Any] | None = None
    jobs: dict[str, dict[str, Any]]
    cluster: dict[str, Any] | None = None

    model_config = Spec.model_config | {"coerce_numbers_to_str": True}


@dataclass(frozen=True)
class Catalog:
    """A catalog file. A job is validated when it is asked for, so one fault stops one job."""

    path: Location
    sections: _Sections

    @property
    def names(self) -> list[str]:
        return list(self.sections.jobs)

    def job(
        self,
        name: str,
        cluster: dict[str, Any] | None = None,
        format: str | None = None,
        storage_options: dict[str, Any] | None = None,
    ) -> Job:
        """The job, with the command line's options over its own."""
        if name not in self.names:
            raise OptionError(f"{self.path} has no job {name!r}. {suggestion(name, self.names)}")
        where = f"In {self.path}, job {name!r}: "
        entry = {"cluster": self.sections.cluster or {}} | self.sections.jobs[name]
        command = str(entry.pop("command", "calibrate"))
        if command not in JOB_TYPES:
            raise OptionError(
                f"{where}there is no command {command!r}. {suggestion(command, JOB_TYPES)}"
            )
        kind = JOB_TYPES[command]
        if cluster:
            keeps = "scheduler" not in cluster and isinstance(entry["cluster"], dict)
            entry["cluster"] = (entry["cluster"] if keeps else {}) | {"scheduler": None} | cluster
        if format and "format" in kind.model_fields:
            entry["format"] = format
        own = entry.get("storage_options")
        entry["storage_options"] = [self.sections.storage_options, own or {}, storage_options or {}]
        for key, field in kind.model_fields.items():
            if key in entry and _takes_sources(field.annotation):
                entry[key] = self._look_up(entry[key])
        return kind.of(entry, where, self.path.parent)

    def folder_of(self, name: str, parent: Path) -> Path:
        if not _FOLDER_NAME.fullmatch(name):
            raise OptionError(
                f"The job name {name!r} cannot name a folder. Use letters, digits, - and _."
            )
        return parent / name

    def _look_up(self, value: Any) -> Any:
        """The data sets that `value` names. A value that is no data set's name is a path."""
        datasets = self.sections.datasets or {}
        if isinstance(value, list):
            return [self._look_up(item) for item in value]
        if not isinstance(value, str | int) or not datasets:
            return value
        if str(value) in datasets:
            where = f"In {self.path}, data set {value!r}: "
            return Source.of(datasets[str(value)], where, self.path.parent)
        if not set(str(value)) & set("./\\*"):
            raise OptionError(
                f"{self.path} has no data set {value!r}. {suggestion(str(value), datasets)}"
            )
        return value


def find_catalog(path: Location | None, job: str | None) -> Catalog:
    """Open `path`, or the working folder's catalog, or the built-in one if only it has `job`."""
    if path or not Path(NAME).exists():
        return open_catalog(path or BUILT_IN)
    local, built_in = open_catalog(Path(NAME)), open_catalog(BUILT_IN)
    return built_in if job not in local.names and job in built_in.names else local


def open_catalog(path: Location) -> Catalog:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise LimitError(f"{path} is past the limit of {MAX_BYTES:,} bytes. Split the catalog.")
        _check_structure(content, path)
        data = yaml.load(content, _Loader)
    except OSError as error:
        raise OptionError(f"The catalog {path} cannot be read: {error.strerror}.") from None
    except XuncertError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise OptionError(f"{path} is not valid YAML: {_yaml_fault(error)}") from None
    if not isinstance(data, dict):
        raise OptionError(f"{path} is not a catalog: it needs a section `jobs:`.")
    return Catalog(absolute(path), _Sections.of(data, f"In {path}: "))


def _yaml_fault(error: Exception) -> str:
    """What is wrong and where, without the catalog's own text, which may hold credentials."""
    if isinstance(error, yaml.MarkedYAMLError):
        steps = (error.context, error.context_mark), (error.problem, error.problem_mark)
        text = ", ".join(
            what + (f" at line {mark.line + 1}, column {mark.column + 1}" if mark else "")
            for what, mark in steps
            if what
        )
    else:
        text = " ".join(str(error).replace('in "<byte string>",', "at").split())
    return re.sub(r""" (['"])(?!<[a-z ]+>\1)[^'"]{3,}\1""", "", text)


@dataclass
class _Collection:
    """A mapping or list that has not ended yet."""

    anchor: str | None
    values_before: int
    keys: set[str] | None
    children: int = 0


def _check_structure(content: bytes, path: Location) -> None:
    """Refuse deep nesting, aliases that multiply, and repeated keys (YAML keeps the last)."""
    stack: list[_Collection] = []
    sizes: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            ended = stack.pop()
            sizes[ended.anchor] = values - ended.values_before
        elif isinstance(event, yaml.NodeEvent):
            if stack:
                _note_child(stack[-1], event, path)
            if isinstance(event, yaml.AliasEvent):
                cyclic = any(parent.anchor == event.anchor for parent in stack)
                values += MAX_VALUES if cyclic else sizes.get(event.anchor, 0)
            if isinstance(event, yaml.CollectionStartEvent):
                keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
                stack.append(_Collection(event.anchor, values, keys))
            values += 1
        if len(stack) > MAX_DEPTH or values > MAX_VALUES:
            raise LimitError(
                f"{path} is past the limits of {MAX_DEPTH} levels of nesting and {MAX_VALUES:,} "
                "values, with aliases written out. Flatten or split the catalog."
            )


def _note_child(parent: _Collection, event: Any, path: Location) -> None:
    is_key = parent.children % 2 == 0 and isinstance(event, yaml.ScalarEvent)
    parent.children += 1
    if parent.keys is not None and is_key:
        if event.value in parent.keys:
            line = event.start_mark.line + 1
            raise OptionError(
                f"{path}, line {line}: the key {event.value!r} is repeated. Keep one."
            )
        parent.keys.add(event.value)


def _takes_sources(annotation: Any) -> bool:
    return annotation is Source or any(map(_takes_sources, typing.get_args(annotation)))
