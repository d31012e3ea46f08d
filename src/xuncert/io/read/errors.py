"""Name the file in any error that comes of reading it."""

import contextlib
from collections.abc import Iterator

from xuncert.errors import InputError, XuncertError
from xuncert.io.read.paths import VECTORS
from xuncert.io.urls import (
    Location,
)

_EXTRAS = {"GRIB": "grib", "Parquet": "parquet", **dict.fromkeys(VECTORS, "vector")}


@contextlib.contextmanager
def translate_read_errors(path: Location, form: str) -> Iterator[None]:
    """Raise `InputError` for any failure: on a damaged file, backends raise errors of any type."""
    try:
        yield
    except (XuncertError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, ImportError) and form in _EXTRAS:
            fix = f"pip install 'xuncert[{_EXTRAS[form]}]'"
            raise InputError(f"{path} is {form}, which needs an extra: {fix}") from error
        text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise InputError(
            f"{path} cannot be read as {form}: {text.splitlines()[0][:200].rstrip('.')}. "
            "Check that the file is complete, and in that format."
        ) from error


@contextlib.contextmanager
def name_input_in_errors(source: str) -> Iterator[None]:
    """Prefix any xuncert error with the name of the input that caused it."""
    try:
        yield
    except XuncertError as error:
        if source not in str(error):
            error.args = (f"{source}: {error}",)
        raise
