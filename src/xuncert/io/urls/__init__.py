"""Reach files by URL. Nothing else in xuncert talks to fsspec.

A `Url` keeps its credentials to itself. As text it has none, and the errors of fsspec and its
clients, which quote whole URLs, never leave it. So other code may show or save one freely.
"""

from xuncert.io.urls.names import absolute, is_url, locate, with_storage_options
from xuncert.io.urls.url import ZARR_MARKS, Location, StorageOptions, Url

__all__ = [
    "ZARR_MARKS",
    "Location",
    "StorageOptions",
    "Url",
    "absolute",
    "is_url",
    "locate",
    "with_storage_options",
]
