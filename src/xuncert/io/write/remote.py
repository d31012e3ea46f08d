"""Put a Zarr store at a URL, where a folder cannot be renamed, so that no failure loses anything.

The store is written to a draft beside its place, and then copied there. An earlier store is copied
aside first. The files that make a folder a store come last, so a part never opens as the whole.
"""

import contextlib
import hashlib
import secrets
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from xuncert.errors import InputError, OutputError
from xuncert.io.urls import Location, Url
from xuncert.io.urls.failures import MissingError

_SEAL = ".xuncert"
"""A file in the store with a hash of the others' sizes and stamps; empty while they are copied."""
_ROOT = (".zmetadata", ".zgroup")
_TRANSFERS = 16


def check_writable(store: Url) -> None:
    """Fail now if writing the store later would be refused."""
    drafts = _start_drafts(store)
    with as_output_error(store):
        drafts.remove()


def _start_drafts(store: Url) -> Url:
    _check_replaceable(store)
    drafts = store.parent / f".xuncert-{secrets.token_hex(6)}.part"
    with as_output_error(store):
        try:
            (drafts / "new" / _SEAL).write_bytes(b"")
        except MissingError:
            raise InputError("its bucket does not exist. Create it, or check its name.") from None
    return drafts


def _check_replaceable(store: Url) -> list[str]:
    """Refuse a place that holds anything but an unchanged store of xuncert's. List its files."""
    if store.is_web or store.is_glob or "::" in str(store):
        raise OutputError(
            f"{store} cannot be written to. Name one store in a bucket or on a file server, as in "
            "s3://bucket/forecast.zarr."
        )
    with as_output_error(store):
        files = store.contents()
        seal = (store / _SEAL).read_bytes() if _SEAL in files else None
    is_unfinished = seal == b"" and files.keys().isdisjoint(_ROOT)
    if files and not is_unfinished and seal != _hash(files):
        raise OutputError(
            f"{store} holds files that xuncert did not write, or that have changed since. Choose "
            "another URL, or remove them yourself."
        )
    return list(files)


@contextlib.contextmanager
def remote_draft(store: Url) -> Iterator[Url]:
    """Yield a folder to write to, and copy it to `store` if the block succeeds."""
    drafts = _start_drafts(store)
    new, old, holds_only_copy = drafts / "new", drafts / "old", False
    try:
        yield new
        earlier = _check_replaceable(store)
        with as_output_error(store):
            copy_files(store, old, earlier)
            try:
                holds_only_copy = bool(earlier)
                _replace(store, new)
                holds_only_copy = False
            except BaseException:
                with contextlib.suppress(InputError):
                    if earlier:
                        _replace(store, old)
                    else:
                        store.remove()
                    holds_only_copy = False
                raise
    except OutputError as error:
        if holds_only_copy:
            raise OutputError(f"{error} The earlier store is kept as {old}.") from None
        raise
    finally:
        if not holds_only_copy:
            with contextlib.suppress(InputError):
                drafts.remove()


def copy_files(source: Location, target: Url, names: Iterable[str]) -> None:
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        list(pool.map(lambda name: (target / name).copy_from(source / name), names))


def _replace(store: Url, source: Url) -> None:
    names, present = source.contents().keys(), store.contents().keys()
    for name in present & {*_ROOT}:
        (store / name).remove()
    (store / _SEAL).write_bytes(b"")
    for name in {name.partition("/")[0] for name in present} - {_SEAL, *_ROOT}:
        (store / name).remove()
    copy_files(source, store, names - {_SEAL, *_ROOT})
    (store / _SEAL).write_bytes(_hash(store.contents()))
    copy_files(source, store, names & {*_ROOT})


def _hash(files: dict[str, list[str]]) -> bytes:
    states = sorted(item for item in files.items() if item[0] not in (_SEAL, *_ROOT))
    return hashlib.sha256(repr(states).encode()).hexdigest().encode()


@contextlib.contextmanager
def as_output_error(store: Url) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise OutputError(f"Cannot write {store}: {error}") from None
