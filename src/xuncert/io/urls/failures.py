"""Turn the errors of fsspec and its clients into ones that name the cause and the fix."""

import os
import re
from collections.abc import Iterator

from xuncert.errors import InputError

WEB = ("http", "https")


class MissingError(InputError):
    """There is nothing at a URL."""


class RefusedError(InputError):
    """A server does not accept the credentials."""


def explain(error: BaseException, url: str, protocols: list[str]) -> InputError:
    """Name the cause by the error's type and codes. Its text may hold credentials."""
    import fsspec

    for protocol in protocols:
        try:
            fsspec.get_filesystem_class(protocol)
        except ValueError:
            return InputError(
                f"{url} has the unknown protocol {protocol!r}. Use one of fsspec's, such as "
                "s3, gs, az or https."
            )
        except ImportError as lack:
            fix = "pip install 'xuncert[cloud]'" if protocol in ("s3", "s3a", *WEB) else lack
            return InputError(f"{url} needs a package for {protocol}://. {fix}")
    causes = list(_causes(error))
    last = causes[-1] if protocols[-1] in WEB else error  # HTTP calls every failure a missing file
    status = next(filter(None, (getattr(each, "status", None) for each in causes)), None)
    kinds = " ".join(type(each).__name__ for each in causes)
    code = f" (HTTP {status})" if status else ""
    if status in (404, 410) or isinstance(last, FileNotFoundError | NotADirectoryError):
        return MissingError(f"{url} does not exist. Check its spelling, and the endpoint.")
    if status in (400, 401, 403) or re.search("Permission|Credential|Authentication", kinds):
        return RefusedError(
            f"Access to {url} was refused{code}. Give credentials that are valid for it in "
            "storage_options (--storage-options), or anon=true for a public bucket. A signed "
            "URL may have expired."
        )
    if "TypeError" in kinds:
        names = re.findall(r"keyword argument '(\w+)'", " ".join(map(str, causes)))
        return InputError(
            f"storage_options has {'the key ' + repr(names[0]) if names else 'a value'} that "
            f"{url} does not take. If it is for another protocol, put it under that one's "
            "name, as in {'s3': {'anon': True}} or s3.anon=true."
        )
    number = next(filter(None, (getattr(each, "errno", None) for each in causes[::-1])), 0)
    cause = f"HTTP {status}" if status else type(last).__name__
    cause += f", {os.strerror(number)}" if isinstance(number, int) and number > 0 else ""
    return InputError(
        f"The transfer of {url} failed ({cause}). Check the address, the network and "
        "storage_options, and try again."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
