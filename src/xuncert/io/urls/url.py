"""Define `Url`, which stands in for a `Path` and makes every request to fsspec."""

import atexit
import contextlib
import functools
import hashlib
import io
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeAlias, TypeVar
from urllib.parse import quote, unquote

from xuncert.credentials import links_of, public_url, query_of
from xuncert.errors import InputError, OptionError
from xuncert.io.urls.failures import WEB, MissingError, RefusedError, explain
from xuncert.io.urls.remote_file import RemoteFile

T = TypeVar("T")
StorageOptions: TypeAlias = Mapping[str, Any] | None

_STAMP = re.compile("etag|modif|mtime|created|updated|md5|crc|sha|digest", re.IGNORECASE)
"""The names that file systems have for what changes when a file does."""
_TIFF_SIDECARS = ("{name}.aux.xml", "{name}.msk", "{stem}.tfw")
_SIDECARS = {
    ".shp": ("{stem}.shx", "{stem}.dbf", "{stem}.prj", "{stem}.cpg"),
    ".SHP": ("{stem}.SHX", "{stem}.DBF", "{stem}.PRJ", "{stem}.CPG"),
    **dict.fromkeys((".tif", ".tiff", ".TIF", ".TIFF"), _TIFF_SIDECARS),
}
ZARR_MARKS = ("zarr.json", ".zgroup")
_PROCESS = secrets.token_hex(8)
_DOWNLOADING = threading.Lock()


class Url:
    """A remote file or folder, with those methods of `Path` that readers need.

    A library that takes it as a path gets a temporary copy, which lasts until the process ends.
    """

    def __init__(self, text: str, options: StorageOptions = None) -> None:
        if not isinstance(options, Mapping | None):
            raise OptionError("storage_options= takes a dict, as in {'anon': True}.")
        self._options, self._process = dict(options or {}), _PROCESS
        self._copy: Path | None = None
        # In `simplecache::zip://a.nc::s3://bucket/a.zip`, the file is named by the second link.
        link = re.match(r"((?:\w+::)*([\w+-]+)://)(.*?)(::(?:\w+://|/).*)?$", text, re.DOTALL)
        assert link is not None
        self._scheme, self._protocol, rest, chain = link.groups("")
        query = query_of(f"{self._protocol}://{rest}")
        self._path, self._tail = rest.removesuffix(query).rstrip("/"), query + chain

    def add_defaults(self, options: Mapping[str, Any]) -> None:
        """Take on those storage options that it does not have yet."""
        self._options = dict(options) | self._options

    # Names

    @property
    def _text(self) -> str:
        return self._scheme + self._path + self._tail

    def __str__(self) -> str:
        return public_url(self._text)

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Url) and (str(self), self._tail) == (str(other), other._tail)

    def __hash__(self) -> int:
        return hash(str(self))

    def __truediv__(self, name: str) -> "Url":
        return self._at(f"{self._path}/{name}" if self._path else name)

    def _at(self, path: str) -> "Url":
        url = Url(self._scheme + path + self._tail, self._options)
        url._process = self._process
        return url

    @property
    def parent(self) -> "Url":
        return self._at(self._path.rpartition("/")[0])

    @property
    def name(self) -> str:
        path = str(self).partition("://")[2].partition("::")[0]
        return PurePosixPath(unquote(path) if self.is_web else path).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def is_web(self) -> bool:
        return self._protocol in WEB

    @property
    def is_glob(self) -> bool:
        return bool(re.search(r"[*?[]", str(self).partition("::")[0] + self.name))

    def resolve(self) -> "Url":
        return self

    # Folders

    def exists(self) -> bool:
        with contextlib.suppress(MissingError):
            return bool(self._info)
        return False

    def is_dir(self) -> bool:
        return bool(self._info["type"] == "directory")

    @functools.cached_property
    def _info(self) -> dict[str, Any]:
        """A web server knows no folders: it answers for one with a page of links, or an error."""
        try:
            info: dict[str, Any] = self._ask(lambda fs, path: fs.info(path), fresh=True)
        except (MissingError, RefusedError):
            may_be_zarr = self.is_web and self.suffix in ("", ".zarr") and self.name[:1] != "."
            if may_be_zarr and any((self / mark).is_readable() for mark in ZARR_MARKS):
                return {"type": "directory"}
            raise
        is_page = info.get("mimetype") == "text/html"
        if is_page and (self.suffix in ("", ".zarr") or str(info.get("url")).endswith("/")):
            return {"type": "directory"}
        return info

    def is_readable(self) -> bool:
        """As `exists`, for a file that may well be absent: some servers then refuse access."""
        with contextlib.suppress(RefusedError):
            return self.exists()
        return False

    def iterdir(self) -> list["Url"]:
        return self._list(lambda fs, path: fs.ls(path, detail=False))

    def matches(self) -> list["Url"]:
        """The files and folders that this glob stands for."""
        shown = public_url(self._scheme + self._path)  # a password may hold a `*` too
        pattern = shown[re.split(r"[*?[]", shown)[0].rfind("/") + 1 :]
        fixed = self._path.removesuffix(pattern)
        with contextlib.suppress(MissingError):
            return self._at(fixed)._list(lambda fs, path: fs.glob(f"{path.rstrip('/')}/{pattern}"))
        return []

    def _list(self, find: Callable[[Any, str], list[str]]) -> list["Url"]:
        def names(fs: Any, path: str) -> set[str]:
            return {_relative(found, path) for found in find(fs, path)} - {""}

        return [self / name for name in sorted(self._ask(names, fresh=True))]

    def contents(self) -> dict[str, list[str]]:
        """The size and the time stamps or checksums of every file below, by its relative name."""

        def find(fs: Any, path: str) -> dict[str, list[str]]:
            found = fs.find(path, detail=True).items()
            return {_relative(n, path): _state(info) for n, info in found if n[-1] != "/"}

        with contextlib.suppress(MissingError):
            return self._ask(find, fresh=True)
        return {}

    # Changes

    def signature(self) -> str:
        """A hash that changes whenever the file, or any file of the folder, does.

        If the server does not say when things change, it is new each time.
        """
        if not self.is_dir():
            return self._version
        return self.token() if self.is_web else self._hash(self.contents())

    def token(self) -> str:
        """As `signature`, but quick: that of a folder is always new."""
        return secrets.token_hex(10) if self.is_dir() else self._version

    @functools.cached_property
    def _version(self) -> str:
        return self._hash({file.name: _state(file._info) for file in (self, *self._sidecars)})

    def _hash(self, states: Mapping[str, list[str]]) -> str:
        if any(len(state) < 2 for state in states.values()):
            return secrets.token_hex(10)
        queries = [query_of(link) for link in links_of(self._text)]
        content = repr((str(self), queries, sorted(states.items())))
        return hashlib.sha256(content.encode()).hexdigest()[:20]

    @functools.cached_property
    def _sidecars(self) -> list["Url"]:
        """The files that GDAL reads beside this one."""
        own = PurePosixPath(self._path)
        names = (n.format(name=own.name, stem=own.stem) for n in _SIDECARS.get(own.suffix, ()))
        files = [file for name in names if (file := self.parent / name).is_readable()]
        return [file for file in files if file._info.get("mimetype") != "text/html"]

    # Reading

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        """The content, or its slice from `start` to `end`."""
        data: bytes = self._ask(lambda fs, path: fs.cat_file(path, start=start, end=end))
        asked = len(data) if start is None else -start if end is None else end - start
        return data[start:end] if 0 < asked < len(data) else data  # a server may ignore the range

    @functools.cached_property
    def serves_parts(self) -> bool:
        """Whether a part of the file can be read without the rest."""

        def probe(fs: Any, path: str) -> bool:
            with fs.open(path, size=size, cache_type="none") as file:
                try:
                    return bool(file.seek(1) and file.read(1))
                except ValueError:
                    return False

        size = self._info.get("size") if self._info.get("partial", True) else None
        return bool(size) and (not self.is_web or self._ask(probe))

    def open(self, mode: str = "rb") -> IO[bytes]:
        """Open the file for reading. Only what is read is fetched, if the server allows that."""
        if self.serves_parts:
            return io.BufferedReader(RemoteFile(self, self._version, self._info["size"]))
        return Path(self).open(mode)

    def __fspath__(self) -> str:
        self._copy = self._copy or _downloads() / self._version / (self.name or "file")
        self.restore_copy()
        return str(self._copy)

    def restore_copy(self) -> None:
        """Fetch the temporary copy, if one is in use and this machine does not have it."""
        with _DOWNLOADING:
            if self._copy is None or self._copy.exists():
                return
            folder = self._copy.parent
            if not folder.parent.exists():
                folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                atexit.register(shutil.rmtree, folder.parent, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            for file in self._sidecars:
                file._download(folder / file.name)
            self._download(self._copy)

    def _download(self, target: Path) -> None:
        draft = target.with_name(f".{_PROCESS}.part")
        self._ask(lambda fs, path: fs.get_file(path, str(draft)))
        draft.replace(target)

    # Writing

    def write_bytes(self, data: bytes) -> None:
        self._write(lambda fs, path: fs.pipe_file(path, data))

    def copy_from(self, source: "Location") -> None:
        """Upload a file, or copy one of the same storage, on the server if it can."""
        if not isinstance(source, Url):
            return self.write_bytes(source.read_bytes())
        origin = source._ask(lambda _, path: path)

        def copy(fs: Any, path: str) -> None:
            try:
                fs.cp_file(origin, path)
            except NotImplementedError:
                fs.pipe_file(path, fs.cat_file(origin))

        return self._write(copy)

    def _write(self, write: Callable[[Any, str], object]) -> None:
        def in_folder(fs: Any, path: str) -> None:
            if not fs.async_impl:  # object stores have no folders, and would make a bucket
                fs.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
            write(fs, path)

        self._ask(in_folder)

    def remove(self) -> None:
        """Delete the file or the whole folder, if it is there."""
        with contextlib.suppress(MissingError):
            self._ask(lambda fs, path: fs.rm(path, recursive=True), fresh=True)

    # fsspec

    def _ask(self, request: Callable[[Any, str], T], fresh: bool = False) -> T:
        """Call `request(file_system, path)`. With `fresh`, earlier listings are forgotten."""
        if self._protocol == "memory" and self._process != _PROCESS:
            raise InputError(f"Workers cannot reach {self}, which is in another process's memory.")
        try:
            fs, path = self._file_system()
            if fresh:
                fs.invalidate_cache()
            return request(fs, path)
        except MemoryError:
            raise
        except Exception as error:
            failure = explain(error, str(self), self._protocols())
        raise failure  # outside the handler, so that it does not carry the original along

    def _file_system(self) -> tuple[Any, str]:
        import fsspec

        known, text = fsspec.available_protocols(), self._text
        options = {
            key: dict(value) if isinstance(value, Mapping) else value
            for key, value in self._options.items()
            if key in self._protocols() or not (key in known and isinstance(value, Mapping))
        }
        if self._scheme.removesuffix("://") in WEB:
            import aiohttp

            options |= options.pop(self._protocol, {})
            # By default a download may take five minutes, and a signed query is spelt anew.
            patience = {"timeout": aiohttp.ClientTimeout(sock_connect=30, sock_read=300)}
            options["client_kwargs"] = patience | options.get("client_kwargs", {})
            if self._tail:
                text, options["encoded"] = quote(text, "%/:?#[]@!$&'()*+,;="), True
        return fsspec.url_to_fs(text, **options)  # type: ignore[no-any-return]

    def _protocols(self) -> list[str]:
        return re.findall(r"(?:^|(?<=::))([\w+-]+)(?=::|://)", str(self))


Location: TypeAlias = Path | Url


def _relative(found: str, folder: str) -> str:
    return found.lstrip("/").removeprefix(folder.strip("/")).strip("/")


def _state(info: Mapping[str, Any]) -> list[str]:
    stamps = [str(info[key]) for key in sorted(info) if _STAMP.search(key) and info[key]]
    return [str(info.get("size")), *stamps]


@functools.cache
def _downloads() -> Path:
    return Path(tempfile.gettempdir(), f"xuncert-{secrets.token_hex(8)}")
