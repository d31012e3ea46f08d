"""`obj.uncert.plot`: each function of `xuncert.plot`, with `obj` as its first argument."""

import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xuncert.accessor.base import Methods

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plots(Methods):
    """Maps and diagnostics, as in `ds.uncert.plot.exceedance(5.5)`. See `xuncert.plot`."""

    def __call__(self, *args: Any, **options: Any) -> "Figure":
        """Map a variable, as `field` does."""
        from xuncert.plot import field

        return field(self._obj, *args, **options)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in dir(self):
            raise AttributeError(f"There is no plot {name!r}. Choose from {', '.join(dir(self))}.")
        from xuncert import plot

        return types.MethodType(getattr(plot, name), self._obj)

    def __dir__(self) -> list[str]:
        from xuncert import plot

        return list(plot.__all__)


class PlotMethods(Methods):
    @property
    def plot(self) -> Plots:
        """Maps and diagnostics. matplotlib and cartopy load when the first is drawn."""
        return Plots(self._obj)
