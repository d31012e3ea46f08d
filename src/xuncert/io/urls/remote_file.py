"""Read a remote file piece by piece."""

import functools
import io
import os
from typing import TYPE_CHECKING, Any

from xuncert.errors import InputError

if TYPE_CHECKING:
    from xuncert.io.urls.url import Url

_BLOCK_BYTES, _CACHED_BLOCKS = 1 << 20, 64


class RemoteFile(io.RawIOBase):
    """Small reads share blocks, which unlike fsspec's outlast the open file."""

    def __init__(self, url: "Url", version: str, size: int) -> None:
        self._url, self._version, self._size, self._position = url, version, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        if start >= end:
            return 0
        if end - start > _BLOCK_BYTES:
            data = self._url.read_bytes(start, end)
        else:
            first = start - start % _BLOCK_BYTES
            block = _block(self._url, self._version, first, min(first + _BLOCK_BYTES, self._size))
            data = block[start - first : end - first]
        if not data:
            raise InputError(f"{self._url} has changed while it was being read. Try again.")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@functools.lru_cache(_CACHED_BLOCKS)
def _block(url: "Url", version: str, start: int, end: int) -> bytes:
    return url.read_bytes(start, end)
