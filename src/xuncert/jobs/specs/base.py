"""What the descriptions of all jobs share: data sets, the cluster, and the base class `Job`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from xuncert.cube.hints import Hints
from xuncert.io.urls import Location, Url, absolute, locate
from xuncert.jobs.specs.storage import Storage
from xuncert.messages import suggestion
from xuncert.options import Many, Spec, option


def _absolute(name: Any, info: ValidationInfo) -> Location:
    """A catalog's paths start at the catalog."""
    if not isinstance(name, str | os.PathLike):
        raise ValueError("it takes a path or a URL")
    place = locate(name)
    if isinstance(place, Url) or (place := place.expanduser()).is_absolute():
        return place
    return absolute((info.context or {}).get("folder", Path()) / place.as_posix())


File = Annotated[Location, PlainValidator(_absolute), PlainSerializer(str, when_used="json")]


class Source(Storage):
    """A data set: where it is, how to read it, and whose it is."""

    path: Many[File] = Field(default_factory=list)
    observed: Many[File] = Field(default_factory=list)
    example: Literal["demo", "sst"] | None = None
    hints: Hints = Field(default_factory=Hints)
    description: str = ""
    licence: str = ""
    credit: str = ""

    @model_validator(mode="wrap")
    @classmethod
    def _gather_hints(cls, data: Any, handler: Any) -> Any:
        """A bare path is a data set, and hints stand beside the other keys."""
        if isinstance(data, str | Location | list):
            data = {"path": data}
        if isinstance(data, Mapping):
            own = {key: value for key, value in data.items() if key not in Hints.model_fields}
            for key in own:
                if key not in cls.model_fields or key == "hints":
                    known = [*cls.model_fields.keys() - {"hints"}, *Hints.model_fields]
                    raise ValueError(f"there is no key {key!r}. {suggestion(str(key), known)}")
            data = own | {"hints": Hints(**{key: data[key] for key in data.keys() - own})}
        source = handler(data)
        if bool(source.path) == bool(source.example):
            raise ValueError("a data set needs a path")
        _give_storage_options(source)
        return source

    @property
    def name(self) -> str:
        return self.example or self.path[0].name


class Certificates(Spec):
    """The files for TLS between the command, its scheduler and its workers, by dask's names."""

    tls_ca_file: File
    tls_scheduler_cert: File
    tls_scheduler_key: File
    tls_worker_cert: File
    tls_worker_key: File
    tls_client_cert: File
    tls_client_key: File


class Cluster(Spec):
    """Where a job runs. With nothing set, on this machine's threads."""

    workers: int | None = option("Run on a local cluster of this many processes.", ge=1, le=10_000)
    threads: int | None = option("Threads in all, or per worker on a cluster.", ge=1, le=1024)
    memory_limit: str | None = option("Memory per worker, as in 4GB.", coerce_numbers_to_str=True)
    scheduler: str | None = option("Run on the dask scheduler at this address.")
    queue: Literal["slurm", "pbs"] | None = None
    queue_options: dict[str, Any] = Field(default_factory=dict)
    wait: float = Field(default=3600, gt=0)

    @field_validator("queue_options")
    @classmethod
    def _check_security(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        security = options.get("security")
        if security is None or isinstance(security, bool):
            return options
        if not isinstance(security, Mapping) or set(security) != set(Certificates.model_fields):
            names = ", ".join(Certificates.model_fields)
            raise ValueError(f"security is true, or names these files: {names}")
        files = Certificates.model_validate(security, context=info.context)
        return options | {"security": files.model_dump(mode="json")}

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.scheduler and (self.workers or self.threads or self.memory_limit or self.queue):
            raise ValueError("a running scheduler has its own workers. Give scheduler alone")
        if self.queue and not self.memory_limit:
            raise ValueError("a batch queue needs memory_limit, as in 8GB")
        return self


class Job(Storage):
    """What every kind of job has. `module` names the module in `xuncert.jobs` that runs it."""

    module: ClassVar[str]
    writes_one_file: ClassVar[bool] = False

    description: str = ""
    cluster: Cluster = Field(default_factory=Cluster)

    @model_validator(mode="after")
    def _with_storage_options(self) -> Self:
        _give_storage_options(self)
        return self

    def paths(self) -> list[Location]:
        """Every path that the job reads."""
        return list(_paths_in([value for key, value in self if key != "zarr_out"]))

    def settings(self) -> dict[str, Any]:
        """All that the results depend on, beside the files' content."""
        return self.model_dump(mode="json", exclude={"description", "cluster"}, warnings=False)


def _give_storage_options(spec: Storage) -> None:
    """A data set is validated before its job, so its own options come first."""
    for path in _paths_in(spec):
        if isinstance(path, Url):
            path.add_defaults(spec.storage_options)


def _paths_in(value: Any) -> Iterator[Location]:
    if isinstance(value, Location):
        yield value
    elif isinstance(value, BaseModel | Mapping):
        yield from _paths_in(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _paths_in(item)
