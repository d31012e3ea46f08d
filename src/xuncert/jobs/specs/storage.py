"""The option `storage_options`, which the command line gives as text."""

import json
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from xuncert.errors import OptionError
from xuncert.options import Spec

PAIR = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_storage_options(given: Any) -> dict[str, Any]:
    """Read a mapping, a JSON object, `KEY=VALUE` pairs, or a list of these. A dot nests a key."""
    options: dict[str, Any] = {}
    try:
        for item in given if isinstance(given, list) else [given or {}]:
            if isinstance(item, Mapping) or item.lstrip().startswith("{"):
                options |= item if isinstance(item, Mapping) else json.loads(item)
            else:
                for pair in re.split(r", ?(?=[\w.-]+=)", item):
                    _add_pair(options, pair)
    except (AttributeError, TypeError, ValueError):
        raise OptionError(  # the text is not quoted, since it may be secret
            "write storage options as KEY=VALUE, as in anon=true, or as a JSON object"
        ) from None
    return options


def _add_pair(options: dict[str, Any], text: str) -> None:
    if not (pair := PAIR.fullmatch(text)):
        raise ValueError
    *parents, key = pair[1].split(".")
    for parent in parents:
        options = options.setdefault(parent, {})
    options[key] = _WORDS.get(pair[2].lower(), pair[2])


class Storage(Spec):
    """The options of fsspec. They are left out whenever a description is shown or saved."""

    storage_options: Annotated[dict[str, Any], BeforeValidator(parse_storage_options)] = Field(
        default_factory=dict, exclude=True, repr=False
    )
