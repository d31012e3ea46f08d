"""Accessor methods for files."""

from xuncert.accessor.base import Methods


class FileMethods(Methods):
    """File methods."""
