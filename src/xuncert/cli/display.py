"""Print a job's result, or an error. Users' text is never read as markup."""

from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from xuncert.jobs.result import JobResult


def console(stderr: bool = False) -> Console:
    """In a log, lines are not wrapped, so that they can be searched."""
    width = None if Console(stderr=stderr).is_terminal else 1000
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def show_error(error: BaseException) -> None:
    name = Text(f"{type(error).__name__}: ", "bold red")
    console(stderr=True).print(name + Text(str(error)), soft_wrap=True)


def show_heading(text: str) -> None:
    console().print(Text(f"\n== {text} ==", "bold"))


def show_result(result: JobResult) -> None:
    out = console()
    if result.alarm:
        out.print(Text("ALARM: ", "bold red") + Text(f"{result.alarm}\n"))
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold", no_wrap=True)
    for label, fact in result.facts.items():
        facts.add_row(Text(label), Text(fact))
    _print(out, facts)
    for title, (headings, *rows) in result.tables.items():
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for index, heading in enumerate(headings):
            table.add_column(Text(heading), justify="right" if index else "left")
        for row in rows:
            table.add_row(*map(Text, row))
        out.print(Text(f"\n{title}", "bold"))
        _print(out, table)
    if result.notes or result.files:
        out.print()
    for note in result.notes:
        out.print(note)
    if result.files:
        out.print(_files(result))


def _print(out: Console, table: Table) -> None:
    """Print a table without the padding that rich leaves at the ends of lines."""
    for line in out.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        out.print(text)


def _files(result: JobResult) -> str:
    """List the files of each folder by name; where many share a suffix, just count them."""
    lines = []
    for folder in dict.fromkeys(path.parent for path in result.files):
        files = [path for path in result.files if path.parent == folder]
        suffixes = Counter(path.suffix for path in files)
        names = [path.name for path in files if suffixes[path.suffix] <= 3]
        names += [f"{count} {suffix} files" for suffix, count in suffixes.items() if count > 3]
        lines.append(f"In {folder}: {', '.join(names)}")
    return "\n".join(lines)
