"""A report's parts, put together as HTML with no script and nothing to fetch."""

import base64
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata, resources
from typing import Any

import jinja2
import numpy as np
import xarray as xr

from xuncert.io.write.labels import title_of
from xuncert.plot import maps
from xuncert.plot.labels import event_of, with_units
from xuncert.plot.reporting.findings import Findings
from xuncert.plot.reporting.pictures import Picture, of_findings
from xuncert.plot.reporting.svg import svg_of
from xuncert.plot.reporting.verdict import Verdict

Rows = Sequence[Sequence[str]]


@dataclass
class Page:
    """All plain text.

    Attributes:
        findings: Each gets its figures, and a table of its scores.
        maps: By the title of their section.
        tables: By title: a row of headings, then the rows.
        facts: How the result was made, by a short label.
    """

    title: str
    verdict: Verdict
    findings: Sequence[Findings] = ()
    maps: Mapping[str, Iterable[Picture]] = field(default_factory=dict)
    tables: Mapping[str, Rows] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def html(self, each: Callable[..., Iterable[Any]] = map) -> str:
        """`each` stands in for `map`, to draw the pictures."""
        sections: dict[str, list[Picture]] = {}
        for found in self.findings:
            kind = "intervals" if "coverage" in found.pooled else "probabilities"
            sections.setdefault(f"Can the {kind} be trusted?", []).extend(of_findings(found))
        sections |= {title: list(pictures) for title, pictures in self.maps.items()}
        images = iter(each(_image, [picture for group in sections.values() for picture in group]))
        return _template().render(
            page=self,
            sections={
                title: [next(images) for _ in group] for title, group in sections.items() if group
            },
            scores=[_scores_table(found.pooled) for found in self.findings],
            version=metadata.version("xuncert"),
        )


def warm_up() -> None:
    """Do ahead of time what the first page would: load the template, fonts, encoders and numba."""
    _template()
    coords = {"y": [0, 1], "x": [0, 1], "quantile": [0.25, 0.75]}
    svg_of(lambda: maps.median(xr.DataArray(np.zeros((2, 2, 2), np.float32), coords)))


@functools.cache
def _template() -> jinja2.Template:
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)


def _image(picture: Picture) -> dict[str, Any]:
    content, width, height = svg_of(picture.draw)
    data = base64.b64encode(content).decode()
    return {"data": data, "width": width, "height": height, "caption": picture.caption}


def _scores_table(pooled: xr.Dataset) -> tuple[str, Rows]:
    """A row per score, with its meaning and units."""
    rows = [["score", *pooled["model"].values, "meaning"]]
    for name, score in pooled.data_vars.items():
        if not str(name).endswith(("_low", "_high")) and not str(name).startswith("skill_"):
            form = ",.0f" if name == "n_cases" else ".4g"
            cells = [format(value, form) if np.isfinite(value) else "-" for value in score.values]
            rows.append([with_units(str(name), score), *cells, title_of(name, score)])
    return ", ".join(filter(None, ["Over all cases", event_of({"": pooled})])), rows
