"""Declare options once, as pydantic fields, for Python, the command line and the catalog.

A field's name is a keyword argument, a catalog key and, with dashes, a command-line option. So a
field takes its command-line text as well as its Python or YAML value. A field without a
description is not offered on the command line.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from xuncert.credentials import without_credentials
from xuncert.errors import OptionError
from xuncert.messages import suggestion

T = TypeVar("T")


def split_commas(value: Any) -> Any:
    """A list from text such as `0.1,0.9`. Any other value is left as it is."""
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.strip("[]() ").split(",")]


def parse_none(value: Any) -> Any:
    """None for the text `none`, `null` or nothing. Any other value is left as it is."""
    return None if isinstance(value, str) and value.lower() in ("", "none", "null") else value


def one_or_many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _refuse_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it takes a number")
    return value


Many = Annotated[list[T], BeforeValidator(one_or_many)]
"""One value or several; on the command line, the option is repeated."""
Number = Annotated[FiniteFloat, BeforeValidator(_refuse_flag)]
Pair = Annotated[tuple[T, T], BeforeValidator(split_commas)]
Limits = Annotated[
    Pair[Annotated[float | None, BeforeValidator(parse_none)]] | None, BeforeValidator(parse_none)
]
"""A lower and an upper limit, of which either or both may be None."""


def option(description: str, default: Any = None, **limits: Any) -> Any:
    """A field with its help text. `limits` are pydantic's, such as `gt=0`."""
    return Field(default=default, description=description, **limits)


class Spec(BaseModel):
    """A frozen set of options, which answers a misspelt name with a suggestion."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(
                    f"there is no key {key!r}. {suggestion(str(key), cls.model_fields)}"
                )
        return data

    @classmethod
    def of(cls, data: Any, where: str = "", folder: os.PathLike[str] | None = None) -> Self:
        """Validate `data`. `where` starts any error's message, and relative paths from `folder`."""
        try:
            return cls.model_validate(data, context={"folder": folder or Path()})
        except ValidationError as error:
            raise OptionError(where + _describe(error)) from None


def _describe(error: ValidationError) -> str:
    fault = error.errors()[0]
    keys = [key for key in fault["loc"] if isinstance(key, str) and key.isidentifier()]
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
    given = repr(fault["input"])
    if fault["type"] == "missing":
        reason = "too few values" if isinstance(fault["loc"][-1], int) else "this is required"
    elif not isinstance(fault["input"], Mapping) and "storage_options" not in f"{keys}{given}":
        reason += f", but got {without_credentials(given):.80}"
    return f"{'.'.join(keys)}{': ' if keys else ''}{reason}{'' if reason.endswith('?') else '.'}"
