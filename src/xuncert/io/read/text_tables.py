"""Parse a text table in any usual dialect: its encoding, separator, header, ids and numbers."""

import codecs
import collections
import csv
import io
import itertools
import mmap
import re
import statistics
import unicodedata
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from xuncert.cube.hints import Hints
from xuncert.cube.intake.choice import observed_stem
from xuncert.cube.intake.columns import column_role
from xuncert.cube.intake.id_columns import id_rank
from xuncert.cube.intake.names import plain_name, split_dates, split_level
from xuncert.cube.limits import check_columns
from xuncert.errors import InputError, OptionError, XuncertWarning
from xuncert.messages import shortlist

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
"""A table's few words cannot tell code pages apart, so Excel's usual one is the only candidate."""
_HEAD_LINES, _HEAD_BYTES = 200, 1 << 22
_SAMPLED_CELLS = 5_000
_MORE_GAPS = ["-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "NAN", "Null"]
_MORE_GAPS += ["#DIV/0!", "#VALUE!", "#NUM!"]
"""The marks for a gap that pandas does not know."""
_GAPS = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "NULL", "null", *_MORE_GAPS}
_NOT_ASCII = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f]\w{0,20}")
_WHOLE = re.compile(r"0|-?[1-9]\d{0,17}")
_TOTAL = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|mean|average)\s*:?", re.IGNORECASE)
_GROUPS = "'\N{RIGHT SINGLE QUOTATION MARK} \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:[1-9]\d{{0,2}}(?:[{other}{_GROUPS}]\d{{3}})+|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
"""For each decimal mark, the pattern of a number with optional thousands separators."""
_Bytes = bytes | mmap.mmap


class _Dialect(NamedTuple):
    separator: str
    skipped: int
    """The number of rows above the header."""
    header: list[str]
    rows: list[list[str]]


def to_utf8(data: _Bytes, encoding: str | None) -> _Bytes:
    """Convert text to UTF-8. Text that is so already comes back as it is."""
    import chardet

    is_ascii = np.frombuffer(data, np.uint8).max(initial=0) < 128
    sample = data[: 4096 if is_ascii else None]
    detect = partial(chardet.detect, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
    found = encoding or detect(sample)["encoding"] or "utf-8"
    try:
        is_utf8 = codecs.lookup(found).name == "utf-8"
        text = "" if is_ascii and is_utf8 else str(data, found)
    except (LookupError, UnicodeError) as error:
        raise OptionError(
            f"It cannot be read as text in the encoding {found} ({error}). Pass its "
            "encoding, as in encoding='cp1251', or save it as 'CSV UTF-8'."
        ) from None
    if not (encoding or found.lower().startswith("utf")) and (word := _NOT_ASCII.search(text)):
        warnings.warn(
            f"The table is not UTF-8, and was read as {found}, as in {word[0]!r}. If that is "
            "misspelt, pass encoding=, as in encoding='cp1251' or 'shift_jis'.",
            XuncertWarning,
            stacklevel=2,
        )
    return data if is_utf8 and text[:1] != "\ufeff" else text.removeprefix("\ufeff").encode()


def read_text(data: _Bytes, file: Path | None, hints: Hints, sites: bool) -> pd.DataFrame:
    """Parse UTF-8 text. pandas is faster on a `file` that holds the same bytes."""
    head = _read_head(data)
    dialect = _detect_dialect(head)
    decimal = hints.decimal or _decimal_mark(dialect)
    _check_whole(data, dialect)
    names = _name_columns(data, dialect, hints, sites)
    read = partial(
        pd.read_csv,
        sep=r"\s+" if dialect.separator == " " else dialect.separator,
        decimal="." if dialect.separator == "," else decimal,
        lineterminator="\r" if head[0].endswith("\r") else None,  # or skiprows miscounts
        skiprows=dialect.skipped + 1,
        names=range(len(dialect.header)),
        index_col=False,
        skipinitialspace=any(f'{dialect.separator} "' in line for line in head),  # it is slow
        dtype=dict.fromkeys(names, object),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)  # rows longer than the header
        table = read(file or io.BytesIO(data), na_values=_MORE_GAPS)
        # `NA` may be a name. Reading again is faster than telling pandas each column's gaps.
        if spelt := [i for i in names if (sites or table[i].is_unique) and table[i].hasnans]:
            again = read(file or io.BytesIO(data), na_values=[""], keep_default_na=False)
            table[spelt] = again[spelt]
    table = _without_footer(table, dialect)
    for i in [i for i, dtype in table.dtypes.items() if dtype.kind not in "fiub"]:
        table[i] = _tidy_names(table[i]) if i in names else _tidy_column(table[i], decimal)
    empty = [i for i, name in enumerate(dialect.header) if not name and table[i].isna().all()]
    headers = {i: name or f"Unnamed: {i}" for i, name in enumerate(dialect.header)}
    return _without_blank_rows(table, dialect).drop(columns=empty).rename(columns=headers)


def _read_head(data: _Bytes) -> list[str]:
    head = b"".join(itertools.islice(io.BytesIO(data[:_HEAD_BYTES]), _HEAD_LINES + 1))
    text = head.decode(errors="ignore")
    if "\0" in text:
        raise InputError("It is not text. From a spreadsheet, save it as .xlsx or 'CSV UTF-8'.")
    lines = list(itertools.islice(io.StringIO(text, newline=""), _HEAD_LINES))
    return lines[:-1] if len(data) > _HEAD_BYTES and len(lines) > 1 else lines


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        return [line.split() for line in lines]
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _detect_dialect(lines: list[str]) -> _Dialect:
    """Find the header, and the first separator that splits most rows."""
    written = [line for line in lines if line.strip()]
    usual = [mark for mark in "\t;|, " if sum(mark in line for line in written) > len(written) / 2]
    for separator in (*usual, ","):
        rows = _split_lines(lines, separator)
        filled = [row for row in rows if any(row) and not row[0].startswith("#")]
        if sum(len(row) > 1 for row in filled) > len(filled) / 2:
            break
    if not filled:
        raise InputError("It has no rows.")
    check_columns(max(map(len, filled)))
    header = _header_position(rows, filled)
    return _Dialect(separator, header, _check_header(rows[header]), rows[header + 1 :])


def _header_position(rows: list[list[str]], filled: list[list[str]]) -> int:
    """Find the first row with as many cells as the data rows. An index column may lack a name."""
    cells = statistics.mode(sum(map(bool, row)) for row in filled[-20:])
    width = statistics.mode(map(len, filled[-20:]))
    for position, row in enumerate(rows):
        full = sum(map(bool, row)) >= max(cells - (not any(row[:1])), min(width, 2))
        full |= width == len(row) == 2 and not row[0] and bool(row[1])
        if full and len(row) >= width - 1 and not row[0].startswith(("# ", "sep=")):
            return position
    return rows.index(filled[0])


def _check_header(names: list[str]) -> list[str]:
    if not split_dates(names) and all(
        _NUMBER["."].fullmatch(name) or _NUMBER[","].fullmatch(name) for name in names if name
    ):
        raise InputError(f"It has no header: it starts with {shortlist(names, 5)}. Add names.")
    counts = collections.Counter(name for name in names if name)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"It has more than one column {shortlist(repeated)}. Keep one of each.")
    return names


def _decimal_mark(dialect: _Dialect) -> str:
    """Choose the decimal mark by a vote among the first cells that allow only one."""
    votes = dict.fromkeys(".,", 0)
    doubtful = ""
    for cell in itertools.islice(itertools.chain(*dialect.rows), 5_000):
        marks = [mark for mark in ".," if _NUMBER[mark].fullmatch(cell)]
        if len(marks) == 1:
            votes[marks[0]] += 1
        elif marks and ("," in cell or ("." in cell and dialect.separator == ";")):
            doubtful = doubtful or cell
    if doubtful and not any(votes.values()):
        raise OptionError(
            f"The number {doubtful} may have a decimal mark or a mark between its thousands. "
            "Pass decimal='.' or decimal=',' to say which is the decimal mark."
        )
    return max(votes, key=votes.__getitem__)


def _check_whole(data: _Bytes, dialect: _Dialect) -> None:
    """Refuse a truncated file: its last row lacks both some cells and the line end."""
    if dialect.separator == " ":
        return
    last = re.split(b"[\r\n]", data[-64 * len(dialect.header) - 4096 :])[-1]
    cells = last.count(dialect.separator.encode()) + 1
    if 1 < cells < sum(map(bool, dialect.header)):
        raise InputError(
            f"It is cut short: its last row has {cells} of {len(dialect.header)} cells. "
            "Copy or save it again."
        )


def _name_columns(data: _Bytes, dialect: _Dialect, hints: Hints, sites: bool) -> set[int]:
    """Find the columns that may hold ids, and so must be read as they are spelt.

    It takes rows from all over the file to tell, since `01` may first come long after `10`.
    """
    stride = len(data) * len(dialect.header) // _SAMPLED_CELLS + 1
    starts = {data.find(b"\n", i) + 1 for i in range(0, len(data), stride)} - {0}
    lines = [data[i : data.find(b"\n", i)].decode() for i in sorted(starts)[dialect.skipped + 1 :]]
    rows = [
        *dialect.rows,
        *_split_lines([n for n in lines if "\r" not in n[:-1]], dialect.separator),
    ]
    rows = [row for row in rows if len(row) > 1 and row != dialect.header]
    dims = {role: {*map(plain_name, [n, *n.split("+")])} for role, n in (hints.dims or {}).items()}
    stated = dims.pop("site", set())
    values = {plain_name(hints.variable), plain_name(hints.observed_variable)}.union(*dims.values())
    found = set()
    for i, name in enumerate(dialect.header):
        rank = 0 if plain_name(name) in stated else id_rank(name)
        is_value = (
            plain_name(name) in values or split_level(name) or observed_stem(name) is not None
        )
        if rank is None or (rank == 2 and (is_value or not sites or split_dates([name]))):
            continue
        cells = {row[i] for row in rows if i < len(row)} - {"", *hints.nodata_texts}
        plain = len(data) > _HEAD_BYTES and all(map(_WHOLE.fullmatch, cells))  # faster as numbers
        if _are_names(cells) if rank == 2 or (rank == 1 and not sites) else not plain:
            found.add(i)
    return found


def _are_names(cells: set[str]) -> bool:
    """Whether cells are mostly text, or are numbers whose spelling matters: `01`, `1.10`."""
    texts = [cell.replace("\N{MINUS SIGN}", "-") for cell in cells - _GAPS]
    numbers = [text for text in texts if any(n.fullmatch(text) for n in _NUMBER.values())]
    if 2 * len(numbers) < len(texts) or any(re.fullmatch(r"0\d+", text) for text in numbers):
        return True
    dotted = [text for text in numbers if re.fullmatch(r"\d+\.\d*[1-9]0*", text)]
    return len(set(map(float, dotted))) < len(dotted) and cells.isdisjoint(_GAPS)


def _without_footer(table: pd.DataFrame, dialect: _Dialect) -> pd.DataFrame:
    """Empty the totals and notes below a table. A series named `total` has times, and stays."""
    roles = [(column_role(name) or "-")[0] for name in dialect.header]
    times = [i for i, role in enumerate(roles) if role in ("init", "valid_time")]
    for row in range(len(table) - 1, max(len(table) - 20, 0), -1):
        cells = table.iloc[row].dropna()
        if cells.empty:
            continue
        label, first = str(cells.iloc[0]).strip(), cells.index[0]
        is_total = _TOTAL.fullmatch(label) and not cells.index.drop(first).isin(times).any()
        is_note = len(cells) == 1 and first == 0 and len(roles) > 2 and re.search("[ :#]", label)
        if not (is_total or is_note) or (is_note and 0 in times and label[0].isdigit()):
            break
        if (table[first] == cells.iloc[0]).sum() > 1:
            break
        if is_total:
            warnings.warn(f"The table's row {label!r} is left out.", XuncertWarning, stacklevel=2)
        table = table.mask(pd.Series(table.index == row), axis=0)
    return table


def _tidy_names(column: pd.Series) -> pd.Series:
    """Strip a column of names. It becomes numbers only if these are spelt as the names were."""
    codes, labels = pd.factorize(column)
    texts = [unicodedata.normalize("NFC", label.strip()) or None for label in labels]
    cells = pd.Series(texts + [None] * bool((codes < 0).any()))
    if all(text is None or _WHOLE.fullmatch(text) for text in texts):
        cells = pd.to_numeric(cells)
    return cells.take(codes).set_axis(column.index)


def _tidy_column(column: pd.Series, decimal: str) -> pd.Series:
    """Strip a text column, and convert it to numbers if every cell is one."""
    codes, labels = pd.factorize(column)
    texts = [str(label).strip().replace("\N{MINUS SIGN}", "-") for label in labels]
    numeric = any(n.fullmatch(t) for t in texts[:50] for n in _NUMBER.values())
    if numeric:
        texts = [
            _plain_number(text, decimal) if isinstance(label, str) else text
            for text, label in zip(texts, labels, strict=True)
        ]
    cells = pd.Series([*texts, ""])
    cells = cells.mask(cells.isin(_GAPS))
    if numeric and (numbers := pd.to_numeric(cells, errors="coerce")).count() == cells.count():
        cells = numbers
    return cells.take(codes).set_axis(column.index)


def _plain_number(text: str, decimal: str) -> str:
    mark = next((mark for mark in (decimal, *".,") if _NUMBER[mark].fullmatch(text)), None)
    return text if mark is None else re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")


def _without_blank_rows(table: pd.DataFrame, dialect: _Dialect) -> pd.DataFrame:
    """Drop blank rows, and restore the integer columns that their NaNs turned into floats."""
    if not table[0].hasnans or not (blank := table.isna().all(axis=1)).any():
        return table
    table = table[~blank].reset_index(drop=True)
    first = next((row for row in dialect.rows if any(row)), [])
    floats = table.select_dtypes(np.floating)
    whole = floats.columns[(floats % 1 == 0).all() & (floats.abs() < 2**53).all()]
    return table.astype({i: np.int64 for i in whole if "".join(first[i : i + 1]).isdigit()})
