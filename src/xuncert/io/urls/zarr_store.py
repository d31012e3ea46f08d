"""Let Zarr read and write through a `Url`. Its own remote store shows credentials in errors."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Any

from zarr.abc.store import Store

from xuncert.errors import InputError
from xuncert.io.urls.failures import MissingError
from xuncert.io.urls.url import Url


class UrlStore(Store):
    supports_writes = supports_deletes = supports_listing = True
    supports_partial_writes = False

    def __init__(self, url: Url, read_only: bool = True) -> None:
        super().__init__(read_only=read_only)
        self.url = url

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlStore) and self.url == other.url

    def __repr__(self) -> str:
        return str(self.url)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        start = getattr(byte_range, "start", getattr(byte_range, "offset", None))
        start = -byte_range.suffix if hasattr(byte_range, "suffix") else start
        end = getattr(byte_range, "end", None)
        with contextlib.suppress(MissingError):
            data = await asyncio.to_thread((self.url / key).read_bytes, start, end)
            return prototype.buffer.from_bytes(data)
        return None

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> Any:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self.url / key).exists)

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()
        await asyncio.to_thread((self.url / key).write_bytes, value.to_bytes())

    async def set_partial_values(self, key_start_values: Any) -> None:
        raise NotImplementedError

    async def delete(self, key: str) -> None:
        self._check_writable()
        await asyncio.to_thread((self.url / key).remove)

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await asyncio.to_thread(self.url.contents):
            if key.startswith(prefix):
                yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        try:
            entries = await asyncio.to_thread((self.url / prefix).iterdir)
        except MissingError:
            raise InputError(
                f"The variables of {self.url} cannot be listed. Save the store with consolidated "
                "metadata, as zarr.consolidate_metadata() does."
            ) from None
        for entry in entries:
            yield entry.name
