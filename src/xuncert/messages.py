"""Wording that error messages share: lists of names, and "did you mean"."""

import difflib
from collections.abc import Collection, Iterable

from xuncert.credentials import without_credentials
from xuncert.errors import OptionError


def check_choice(what: str, value: object, choices: Collection[object]) -> None:
    """Raise an `OptionError` unless `value` is among `choices`. `what` names the option."""
    if value not in list(choices):
        raise OptionError(
            f"{what} must be one of {list(choices)}, but got {value!r}."
            f"{did_you_mean(value, choices)}"
        )


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """A question that offers the nearest `known` name, after a space; empty if none is near."""
    close = difflib.get_close_matches(str(name), [str(each) for each in known], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def suggestion(name: str, known: Iterable[object]) -> str:
    """A sentence that offers the nearest of the `known` names, or else lists them."""
    names = list(known)
    return did_you_mean(name, names).strip() or f"Choose from {shortlist(names)}."


def shortlist(items: Iterable[object], limit: int = 24) -> str:
    """Items for a message: the first and the last, where there are many."""
    texts = [without_credentials(str(item))[:80] for item in items]
    if len(texts) > limit:
        texts = [*texts[: limit - 2], "...", f"{texts[-1]} ({len(texts)} in all)"]
    return ", ".join(texts) or "nothing"
