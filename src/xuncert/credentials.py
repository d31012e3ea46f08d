"""Show a URL without the parts that may be secret: its user, its password and its query."""

import re

QUERY = re.compile(r"[?#][^/=]*=.*|\?[^/.?*]{8,}$", re.DOTALL)
"""A query has a `=` or is one long token, which tells it from the `?` of a glob."""
_LOGIN = re.compile(
    r"""(?<=:/)(/?+)(?:
        [^/:\[]*:(?!\d+(?:[/?]|$)).*@  # user:password@, where the password may hold any character
        | [^/?]*@                      # token@
    )""",
    re.DOTALL | re.VERBOSE,
)


def public_url(url: str) -> str:
    """The URL as it may be shown. It may be a chain, such as `zip://a.nc::https://host/a.zip`."""
    links = re.split(r"::(?=\w+://)", url)
    return "::".join(_public_link(link) for link in links)


def _public_link(link: str) -> str:
    query = QUERY.search(link)
    if query and "/" in link[: query.start()].partition("//")[2]:  # so it is not in a password
        link = link[: query.start()]
    return QUERY.sub("", _LOGIN.sub(r"\1", link, count=1))


def without_credentials(text: str) -> str:
    """Text in which every URL is as it may be shown."""
    return re.sub(r"\b[a-zA-Z]\w{1,20}:/[^\s'\"]+", lambda url: public_url(url[0]), text)
