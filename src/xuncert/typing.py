"""Type aliases that every layer uses."""

from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
How = Literal["sum", "mean", "max", "min"]
"""How a total is taken over steps, or over the cells of a zone."""
