"""The package's own errors. Each message says what was found and what to do about it."""

from xuncert.credentials import without_credentials


class XuncertError(Exception):
    """Base of every error that xuncert raises on purpose."""

    def __init__(self, *args: object) -> None:
        """A message may quote any argument, and the user may have put a URL in any."""
        super().__init__(*(without_credentials(a) if isinstance(a, str) else a for a in args))


class InputError(XuncertError, ValueError):
    """The data cannot be read as a forecast, or lacks what the call needs."""


class OptionError(XuncertError, ValueError):
    """An argument, command-line option or catalog entry has a value that makes no sense."""


class GridMismatchError(InputError):
    """Two inputs that must lie on the same cells, steps or inits do not."""


class LevelError(InputError):
    """The quantile levels are not the ones that the call needs."""


class UnitsError(InputError):
    """Two inputs are in units that cannot be compared."""


class LimitError(InputError):
    """The input is past one of the stated limits."""


class CalibrationError(XuncertError, ValueError):
    """A calibration cannot be fitted on this history, or applied to this forecast."""


class TooFewCasesError(CalibrationError):
    """The history holds too few observed cases for the fit."""


class OutputError(XuncertError, ValueError):
    """A result cannot be written in that form, or to that place."""


class RunError(XuncertError, RuntimeError):
    """A model run, a worker or a cluster failed."""


class XuncertWarning(UserWarning):
    """Something about the input that qualifies a result. Commands print these as notes."""
