"""Show a URL without the parts that may be secret: its user, its password and its query."""

import re

_LOGIN = re.compile(
    r"""^(?P<scheme>[^/]*:/+)(?:
        [^/:\[]*:(?!\d+(?:[/?]|$))[^@]*@(?:[^?\#]*@)?  # user:password@, which may hold / ? or @
        | [^/?]*@                                      # token@
    )""",
    re.VERBOSE,
)
_WEB_QUERY = re.compile(r"[?#].*", re.DOTALL)
_OTHER_QUERY = re.compile(r"\?[^/=]*=.*", re.DOTALL)
"""Its `=` tells it from the `?` of a glob."""


def links_of(url: str) -> list[str]:
    """The URLs in a chain such as `zip://a.nc::https://host/a.zip`."""
    return re.split(r"::(?=\w+://)", url)


def query_of(link: str) -> str:
    """The query with its `?`, or nothing."""
    pattern = _WEB_QUERY if re.match("https?:", link, re.IGNORECASE) else _OTHER_QUERY
    return found[0] if (found := pattern.search(_LOGIN.sub("", link))) else ""


def public_url(url: str) -> str:
    """The URL, or chain of them, as it may be shown."""
    links = (link.removesuffix(query_of(link)) for link in links_of(url))
    return "::".join(_LOGIN.sub(r"\g<scheme>", link) for link in links)


def without_credentials(text: str) -> str:
    """Text in which every URL is as it may be shown."""
    return re.sub(r"\b[a-zA-Z]\w{1,20}:/[^\s'\"]+", lambda url: public_url(url[0]), text)
