"""Accessor methods for products."""

from xuncert.accessor.base import Methods


class ProductMethods(Methods):
    """Product methods."""
