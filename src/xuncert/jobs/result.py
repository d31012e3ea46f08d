"""What a job has to tell its user: facts, tables, notes and the files that it wrote."""

from dataclasses import dataclass, field

from xuncert.io.urls import Location


@dataclass
class JobResult:
    """All plain text, so that a terminal and a log can show it alike.

    Attributes:
        facts: What was read and done, by a short label.
        tables: By title: a row of headings, then the rows.
        notes: Sentences that qualify the result.
        files: What was written.
        alarm: What the user must read before all else, if anything.
    """

    facts: dict[str, str] = field(default_factory=dict)
    tables: dict[str, list[list[str]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    files: list[Location] = field(default_factory=list)
    alarm: str = ""
