"""Accessor methods for verification."""

from xuncert.accessor.base import Methods


class VerificationMethods(Methods):
    """Verification methods."""
