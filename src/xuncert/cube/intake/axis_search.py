"""Find which of a Dataset's dims and coordinates are x, y, init, step and the other axes."""

import re
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.hints import Role
from xuncert.cube.intake.names import AXIS_NAMES, STANDARD_NAMES, find_name, plain_name, role_of
from xuncert.cube.periods import EDGES
from xuncert.cube.times import dates_in_digits, label_type, unit_of
from xuncert.errors import InputError
from xuncert.messages import shortlist
from xuncert.typing import Array

Dims = tuple[Hashable, ...]
_ONLY_AS_DIMS = {"t", "q", "year", "tau", "draw"}
_IRI_NAMES: dict[Hashable, Role] = {"S": "init", "L": "step", "M": "member"}
_DATE_TEXT = re.compile(r"\d{4}-\d\d-\d\d([_T ]\d\d:\d\d(:\d\d)?)?")


def dates_in(labels: xr.Variable) -> Array | None:
    """The dates that a variable spells in digits, or in text as WRF's `Times` does."""
    if labels.dtype.kind in "iuf":
        return None if unit_of(labels) else dates_in_digits(labels.values)
    if labels.dtype.kind not in "SUO" or not labels.size:
        return None
    if not isinstance(labels.values.flat[0], str | bytes):
        return None
    texts = pd.Index(np.ravel(labels.values).astype(str))
    if not texts.str.fullmatch(_DATE_TEXT).all():
        return None
    dates = pd.to_datetime(texts.str.replace("_", " "), format="ISO8601", errors="coerce")
    return None if dates.hasnans else np.asarray(dates).reshape(labels.shape)


class AxisSearch:
    """Finds the dim and the variable of labels for each axis. An axis may lack either."""

    def __init__(self, ds: xr.Dataset, main: Hashable, observed: bool) -> None:
        self.ds = ds
        self.main = main
        self.observed = observed
        self.main_dims = ds.variables[main].dims
        self.dims: dict[Hashable, str] = {}
        self.labels: dict[Hashable, str] = {}

    def run(self, stated: Mapping[Role, str]) -> None:
        found = self._candidates()
        for role, name in stated.items():
            known = find_name(name, {*self.ds.variables, *self.main_dims}, "dims")
            if known is not None:
                found = {r: [n for n in names if n != known] for r, names in found.items()}
                found[role] = [known]
        taken = {names[0] for role, names in found.items() if names and role in stated}
        self.dims = {d: str(d) for d in self.main_dims if d in AXIS_NAMES and d not in taken}
        self._find_space(found)
        for role in ("quantile", "member", "step", "init"):
            self._claim(role, found[role])
        self._find_time(found["valid_time"], explicit="valid_time" in stated)
        for dim, held in self.dims.items():
            is_bare = dim not in self.ds.variables and held not in self.labels.values()
            if is_bare and held in ("init", "valid_time"):
                self._label_with_dates(dim, held)

    def _label_with_dates(self, dim: Hashable, role: str) -> None:
        """Label a bare dim of times with the dates along it, whatever their name: WRF's `XTIME`."""
        along = {
            name: variable
            for name, variable in self.ds.variables.items()
            if variable.dims == (dim,) and name not in (self.main, *self.labels, *EDGES)
        }
        dates = [n for n, v in along.items() if v.dtype.kind in "MO"]
        dates = [n for n in dates if label_type(along[n].values) == "dates"]
        texts = (n for n, v in along.items() if v.dtype.kind in "SUO" and dates_in(v) is not None)
        names = [name for name in dates if name in self.ds.coords] or dates or list(texts)
        if any(not along[name].equals(along[names[0]]) for name in names[1:]):
            raise InputError(
                f"The dim {dim!r} has no labels, and {shortlist(names)} each hold dates along it. "
                f"Say which are its times, as in dims='{role}={names[0]}'."
            )
        self.labels |= dict.fromkeys(names[:1], role)

    def _candidates(self) -> dict[Role, list[Hashable]]:
        """List each axis's candidates: 1-D labels first, then unlabelled dims, then scalars."""
        ranked: dict[Role, list[tuple[int, int, Hashable]]] = {role: [] for role in AXIS_NAMES}
        for name in dict.fromkeys((*self.main_dims, *self.ds.variables)):
            if name == self.main or (known := self._role(name)) is None:
                continue
            role, rank = known
            dims = self._dims_of(name)
            if role == "valid_time" and (name in self.ds.coords or name == "valid_time"):
                fits = True
            else:
                fits = len(dims) <= 1 and (role != "site" or name in self.main_dims)
            if fits and set(dims) <= set(self.main_dims):
                order = 2 if not dims else int(name not in self.ds.variables)
                ranked[role].append((order, rank, name))
        return {
            role: [name for _, _, name in sorted(candidates, key=lambda each: each[:2])]
            for role, candidates in ranked.items()
        }

    def _role(self, name: Hashable) -> tuple[Role, int] | None:
        variable = self.ds.variables.get(name)
        standard = None if variable is None else str(variable.attrs.get("standard_name"))
        if name not in AXIS_NAMES and standard in STANDARD_NAMES:
            return STANDARD_NAMES[standard], 1
        if name in _IRI_NAMES and {"S", "L"} <= self.ds.coords.keys():
            return _IRI_NAMES[name], 1
        if plain_name(name) in _ONLY_AS_DIMS and name not in self.ds.dims:
            return None
        return role_of(name)

    def _dims_of(self, name: Hashable) -> Dims:
        return self.ds.variables[name].dims if name in self.ds.variables else (name,)

    def _free_dims(self) -> list[Hashable]:
        return [dim for dim in self.main_dims if dim not in self.dims]

    def _claim(self, role: str, names: list[Hashable], dim_role: str | None = None) -> None:
        """Take the first of `names` whose dim does not belong to another axis."""
        dim_role = dim_role or role
        own = [dim for dim, held in self.dims.items() if held == dim_role]
        for name in names:
            dims = self._dims_of(name)
            if list(dims) == own or not (own or len(dims) > 1 or self.dims.keys() & dims):
                self.dims |= dict.fromkeys(dims, dim_role)
                if name in self.ds.variables:
                    self.labels[name] = role
                return

    def _find_space(self, found: dict[Role, list[Hashable]]) -> None:
        unknown = [dim for dim in self._free_dims() if self._role(dim) is None]
        if unknown and not (found["x"] and found["y"]):
            for role, names in _cf_space(self.ds, self.main_dims).items():
                found[role] = found[role] or names
        xs, ys = found["x"], found["y"]
        if "site" in self.dims.values():
            along: Dims = ("site",)
        else:
            along = self._dims_of(xs[0]) if xs and ys else ()
            along = along if along and along == self._dims_of(ys[0]) else ()
        if len(along) == 2:  # a curvilinear grid, whose 2-D coordinates keep their names
            self.dims |= {along[0]: "y", along[1]: "x"}
            return
        if along:
            self.dims[along[0]] = "site"
        self._claim("x", xs, "site" if along else "x")
        self._claim("y", ys, "site" if along else "y")
        if along or not {"x", "y"} & set(self.dims.values()):
            self._claim("site", [*found["site"], *along])

    def _find_time(self, names: list[Hashable], explicit: bool) -> None:
        """Take a `time` beside a lead as the init, and any other as the valid time."""
        step_dim = next((dim for dim, role in self.dims.items() if role == "step"), None)
        lead = next((name for name, role in self.labels.items() if role == "step"), step_dim)
        several = step_dim is not None and self.ds.sizes[step_dim] > 1
        starts = [] if explicit else [n for n in names if self._may_be_init(n, lead, several)]
        for name in (name for name in dict.fromkeys((*starts, *names)) if name not in self.labels):
            dims = self._dims_of(name)
            held = {*self.labels.values(), *self.dims.values()}
            free = [dim for dim in dims if dim not in self.dims]
            if any(self.dims.get(dim, "step") not in ("init", "step") for dim in dims):
                continue
            if name in starts and step_dim not in dims:
                if "init" not in held:
                    self._claim("init", [name])
                    continue
                if several:
                    continue
            if "valid_time" not in self.labels.values() and len(free) <= 1:
                if name in self.ds.variables:
                    self.labels[name] = "valid_time"
                if free:
                    self.dims[free[0]] = self._role_of_time_dim(len(dims), step_dim is not None)

    def _may_be_init(self, name: Hashable, lead: Hashable, several: bool) -> bool:
        """Whether a time stands beside a lead, and nothing says that it is the valid time."""
        if lead is None or plain_name(name).startswith(("valid", "target")):
            return False
        if several:
            return True
        if self.observed:  # an analysis may have kept the lead of the run that made it
            return bool(self._dims_of(lead) and self._dims_of(name))
        standard = [self.ds[n].attrs.get("standard_name") for n in (name, lead)]
        return standard != ["time", "forecast_period"]

    def _role_of_time_dim(self, ndim: int, has_steps: bool) -> str:
        if has_steps:
            return "init"
        return "step" if ndim > 1 else "valid_time"


def _cf_space(ds: xr.Dataset, dims: Dims) -> dict[Role, list[Hashable]]:
    """Find the 1-D or 2-D horizontal coordinates, by their CF attributes or their names."""
    import cf_xarray  # noqa: F401

    marked = ds.set_coords([n for n, v in ds.data_vars.items() if v.ndim <= 2]).cf
    axes, coordinates = marked.axes, marked.coordinates
    keys: dict[Role, tuple[str, str]] = {"x": ("X", "longitude"), "y": ("Y", "latitude")}
    found: dict[Role, list[Hashable]] = {}
    for role, (axis, coordinate) in keys.items():
        named = [name for name in ds.variables if plain_name(name) in AXIS_NAMES[role]]
        names = [*axes.get(axis, ()), *coordinates.get(coordinate, ()), *named]
        found[role] = [n for n in names if 0 < ds[n].ndim <= 2 and set(ds[n].dims) <= set(dims)]
    return found
