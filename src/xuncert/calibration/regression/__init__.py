"""`regression`: correct the location, size and shape of the errors, as far as held-out cases agree.

A fit takes a `patch` of the history, builds out-of-fold `terms` on it (`design`), and learns their
coefficients (`stages`, `shape`). Those turn the whole history's per-cell `sums` into a few local
`fields`, which are all that `applying` needs of it.
"""

from xuncert.calibration.regression.applying import apply
from xuncert.calibration.regression.fitting import fit

__all__ = ["apply", "fit"]
