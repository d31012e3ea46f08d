"""Tell URLs from local paths, among the names that a user gives."""

import copy
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from xuncert.io.urls.url import Location, StorageOptions, Url

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+-]+://")
_URL_AS_PATH = re.compile(r"^([a-z][a-z0-9]+:)[/\\](?![/\\])")
"""`Path` turns the `//` of a URL into one separator."""


def is_url(name: object) -> bool:
    """Whether `name` is a URL, of a local file too."""
    if isinstance(name, Path):
        return bool(_URL_AS_PATH.match(str(name)))
    return isinstance(name, Url) or (isinstance(name, str) and bool(_URL.match(name)))


def locate(name: str | os.PathLike[str], options: StorageOptions = None) -> Location:
    """A `Url` with these storage options, or a `Path` if `name` is local."""
    if isinstance(name, Url):
        if options:
            name = copy.copy(name)
            name.add_defaults(options)
        return name
    if not is_url(name):
        return Path(name)
    text = name if isinstance(name, str) else _URL_AS_PATH.sub(r"\1//", Path(name).as_posix())
    if text.startswith(("file://", "local://")):
        from fsspec.core import strip_protocol

        path = Path(strip_protocol(text))
        return path if path.exists() else Path(unquote(str(path)))
    return Url(text, options)


def absolute(name: str | os.PathLike[str]) -> Location:
    """As `locate`, with a local path made absolute: workers may have another working folder."""
    place = locate(name)
    return place if isinstance(place, Url) else place.expanduser().absolute()


def with_storage_options(given: Any, options: StorageOptions) -> Any:
    """Give the options to each URL in an argument, which may be a list or a dict of them."""
    if isinstance(given, dict):
        return {key: with_storage_options(value, options) for key, value in given.items()}
    if isinstance(given, list | tuple | set | Iterator):
        return [with_storage_options(item, options) for item in given]
    return locate(given, options) if is_url(given) else given
