"""One self-contained page: a verdict in plain words, the figures, the tables and their source."""

from xuncert.plot.reporting import pictures
from xuncert.plot.reporting.call import report
from xuncert.plot.reporting.findings import Findings, findings_in
from xuncert.plot.reporting.page import Page
from xuncert.plot.reporting.runs import page_of_runs
from xuncert.plot.reporting.verdict import Verdict, verdict_on

__all__ = [
    "Findings",
    "Page",
    "Verdict",
    "findings_in",
    "page_of_runs",
    "pictures",
    "report",
    "verdict_on",
]
