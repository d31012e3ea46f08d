"""A Zarr store in a draft folder, which leaves nothing behind when a write fails.

Zarr writes many chunks at once, and the others go on after one has failed. Its own local store
makes every missing folder, so they would bring back a draft that has just been removed.
"""

import asyncio
import secrets
from pathlib import Path
from typing import Any

from zarr.storage import LocalStore


class DraftStore(LocalStore):
    """Makes no folder above its root: once the draft is gone, a late write fails."""

    async def set(self, key: str, value: Any) -> None:
        await asyncio.to_thread(self._write_file, Path(key), value)

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        if not await self.exists(key):
            await self.set(key, value)

    def _write_file(self, key: Path, value: Any) -> None:
        for folder in reversed(key.parents):
            (self.root / folder).mkdir(exist_ok=True)
        # A worker that was given up as lost may still be writing the same chunk.
        unfinished = self.root / f"{key}.{secrets.token_hex(6)}.partial"
        unfinished.write_bytes(value.as_buffer_like())
        unfinished.replace(self.root / key)
