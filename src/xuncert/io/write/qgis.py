"""Build QGIS's XML files: a `.qml` style for a layer, and a `.qlr` tree of layers."""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.sax.saxutils import escape

import numpy as np

from xuncert.io.write.ramps import APPLICABLE, Ramp, Spread
from xuncert.io.write.raster_files import Period

if TYPE_CHECKING:
    import pyproj

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_CLASSES = 10
_BAND_SLIDER_VERSION = 33800
"""From QGIS 3.38, the time slider can choose the band of a raster."""
_NO_DATA, _OUTLINE = "#d4d4d4", "#404040"
_HOTSPOT, _VEIL_ALPHA = "#000000", 170
_QML_START = '<!DOCTYPE qgis>\n<qgis version="3.22.0">'
_QLR_START = "<!DOCTYPE qgis-layer-definition>\n<qlr><layer-tree-group "


class VectorSource(NamedTuple):
    """The table (of a GeoPackage) and column that a layer draws, and the CRS of its shapes."""

    table: str | None
    column: str
    crs: "pyproj.CRS | None"


class Outline(NamedTuple):
    """The rows of a file, from `first` to `last`, that a layer rings, and their legend."""

    label: str
    first: int
    last: int
    at_sites: bool


class QgisLayer(NamedTuple):
    """A file beside the `.qlr`, with its place in the tree, its style as XML, and its dates.

    An overlay is drawn on top of whichever map is switched on. `subject` says what a map shows, or
    which map an overlay belongs to. If the time slider chooses the band, `band_periods` has the
    dates of each.
    """

    file: str
    groups: tuple[str, ...]
    title: str
    style: str
    period: Period | None
    vector: VectorSource | None = None
    is_overlay: bool = False
    subject: str = ""
    band_periods: Sequence[Period | None] = ()
    outline: Outline | None = None

    @property
    def source(self) -> str:
        table = self.vector and self.vector.table
        return f"./{self.file}" + (f"|layername={table}" if table else "")


def is_own_xml(path: Path) -> bool:
    """Whether a `.qml` or `.qlr` is as xuncert writes them. QGIS saves them in another form."""
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(100).startswith((_QML_START, _QLR_START))


def raster_style(ramp: Ramp, spread: Spread, units: str, band: int) -> str:
    """Build a style that draws one band over a fixed range, so that steps share a legend."""
    values = ramp.ticks(spread.low, spread.high)
    limits = values[0], values[-1]
    words = list(ramp.classes or (f"{value:.12g} {units}".strip() for value in values))
    if not ramp.classes:
        words[0] = "≤ " * (spread.least < limits[0]) + words[0]
        words[-1] = "≥ " * (spread.most > limits[1]) + words[-1]
    alphas = (_VEIL_ALPHA, 0) if ramp is APPLICABLE else (255,) * len(values)
    items = (
        _tag("item", value=value, color=colour, label=label, alpha=alpha)
        for value, colour, label, alpha in zip(
            values, ramp.shades(len(values)), words, alphas, strict=True
        )
    )
    legend = _tag("rampLegendSettings", useContinuousLegend=0)
    shader = _tag(
        "colorrampshader",
        *items,
        legend,
        colorRampType="INTERPOLATED",
        classificationMode=2,
        clip=0,
        minimumValue=limits[0],
        maximumValue=limits[1],
    )
    renderer = _tag(
        "rasterrenderer",
        _tag("minMaxOrigin", _tag("limits", "None")),
        _tag("rastershader", shader),
        type="singlebandpseudocolor",
        band=band,
        opacity=1,
        alphaBand=-1,
        classificationMin=limits[0],
        classificationMax=limits[1],
    )
    return _tag("pipe", renderer)


def vector_style(ramp: Ramp, spread: Spread, units: str, column: str, dimension: int) -> str:
    """Build a style of even classes of one column, for points (0), lines (1) or polygons (2).

    The classes are rules, since a graduated style would hide the features that have no value.
    """
    ticks, name = (
        ramp.ticks(spread.low, spread.high, _CLASSES),
        '"{}"'.format(column.replace('"', '""')),
    )
    if ramp.classes:
        tests, words = [f"{name} = {code!r}" for code in ticks], list(ramp.classes)
    else:
        pairs = list(itertools.pairwise(ticks))
        tests = [f"{name} >= {low!r} AND {name} < {high!r}" for low, high in pairs]
        tests[0], tests[-1] = f"{name} < {ticks[1]!r}", f"{name} >= {ticks[-2]!r}"
        words = [f"{low:.12g} to {high:.12g}" for low, high in pairs]
        words[0] = f"< {ticks[1]:.12g}" if spread.least < ticks[0] else words[0]
        words[-1] = f"≥ {ticks[-2]:.12g}" if spread.most > ticks[-1] else words[-1]
        words = [f"{word} {units}".strip() for word in words]
    looks = [_filled(colour, dimension) for colour in (*ramp.shades(len(tests)), _NO_DATA)]
    return _rules([*tests, "ELSE"], [*words, "no data"], looks, dimension)


def outline_style(outline: Outline, dated: Sequence[tuple[Period, Outline | None]] = ()) -> str:
    """Build a style that rings some rows, and hides the rest.

    While the time slider is on, it rings those of the latest period in `dated` that has begun. QGIS
    chooses a raster's band by the same rule.
    """
    look: dict[str, Any] = {"outline_color": _HOTSPOT, "outline_width": 0.5}
    look |= {"color": "0,0,0,0", "size": 4} if outline.at_sites else {"style": "no"}
    test = _rows_test(outline)
    if dated:
        cases = "".join(
            f"WHEN @map_end_time > to_datetime('{start}Z') THEN {_rows_test(own)} "
            for (start, _), own in sorted(dated, key=lambda pair: pair[0], reverse=True)
        )
        is_fixed = f"@map_end_time IS NULL OR @qgis_version_no < {_BAND_SLIDER_VERSION}"
        is_over = f"@map_start_time >= to_datetime('{max(end for (_, end), _ in dated)}Z')"
        test = f"CASE WHEN {is_fixed} THEN {test} WHEN {is_over} THEN FALSE {cases}END"
    return _rules([test], [outline.label], [look], 0 if outline.at_sites else 2)


def _rows_test(outline: Outline | None) -> str:
    return f"$id >= {outline.first} AND $id <= {outline.last}" if outline else "FALSE"


def dot_style() -> str:
    dot = _symbol(0, _filled("#ffffff", 0) | {"size": 1.4, "outline_color": "#000000"}, 0)
    return _tag("renderer-v2", _tag("symbols", dot), type="singleSymbol")


def _rules(tests: list[str], labels: list[str], looks: list[dict[str, Any]], dimension: int) -> str:
    rules = (
        _tag("rule", key=f"class{k}", filter=test, label=label, symbol=k)
        for k, (test, label) in enumerate(zip(tests, labels, strict=True))
    )
    symbols = (_symbol(k, look, dimension) for k, look in enumerate(looks))
    parts = _tag("rules", *rules, key="classes"), _tag("symbols", *symbols)
    return _tag("renderer-v2", *parts, type="RuleRenderer")


def _filled(colour: str, dimension: int) -> dict[str, Any]:
    looks: tuple[dict[str, Any], ...] = (
        {"color": colour, "size": 2.6, "outline_color": _OUTLINE},
        {"line_color": colour, "line_width": 0.9},
        {"color": colour, "outline_width": 0.2, "outline_color": _OUTLINE},
    )
    return looks[dimension]


def _symbol(number: int, look: dict[str, Any], dimension: int) -> str:
    kind = ("marker", "line", "fill")[dimension]
    values = (_tag("Option", name=k, value=v, type="QString") for k, v in look.items())
    drawer = {"class": f"Simple{kind.title()}"}
    layer = _tag("layer", _tag("Option", *values, type="Map"), enabled=1, **drawer)
    return _tag("symbol", layer, name=number, type=kind, alpha=1)


def _temporal_xml(layer: QgisLayer) -> str:
    """Build the element that ties a layer, or each of its bands, to the time slider."""
    ranges = [
        _tag("range", band=k, begin=f"{p[0]}Z", end=f"{p[1]}Z", includeBeginning=1, includeEnd=0)
        for k, p in enumerate(layer.band_periods, 1)
        if p is not None
    ]
    if ranges:
        return _tag("temporal", _tag("ranges", *ranges), enabled=1, mode=3, fetchMode=0)
    if layer.period is None:
        return ""
    # QGIS includes both ends of a range, so a map ends a second before the next one begins.
    start, end = layer.period[0], layer.period[1] - np.timedelta64(1, "s")
    span = _tag("fixedRange", _tag("start", f"{start}Z"), _tag("end", f"{end}Z"))
    return _tag("temporal", span, enabled=1, mode=0, fetchMode=0)


def qml(layer: QgisLayer) -> str:
    slider = _temporal_xml(layer) if layer.band_periods else ""
    return f"<!DOCTYPE qgis>\n{_tag('qgis', layer.style, slider, version='3.22.0')}\n"


def qlr(layers: list[QgisLayer], crs: "pyproj.CRS | None") -> str:
    """Build the layer tree, with relative paths. The overlays and the first map are switched on."""
    layers = sorted(layers, key=lambda layer: (not layer.is_overlay, layer.vector is None))
    definitions = (
        _tag(
            "maplayer",
            _tag("id", _text(_id(layer))),
            _tag("datasource", _text(layer.source)),
            _tag("layername", _text(layer.title)),
            _srs(layer.vector.crs if layer.vector else crs),
            _tag("provider", "ogr" if layer.vector else "gdal"),
            layer.style,
            _temporal_xml(layer),
            type="vector" if layer.vector else "raster",
        )
        for layer in layers
    )
    shown = next((layer.subject for layer in layers if not layer.is_overlay), "")
    tree = _tag("layer-tree-group", *_branches(layers, 0, shown), name="", checked="Qt::Checked")
    return f"<!DOCTYPE qgis-layer-definition>\n{_tag('qlr', tree, _tag('maplayers', *definitions))}"


def _srs(crs: "pyproj.CRS | None") -> str:
    return _tag(
        "srs", "" if crs is None else _tag("spatialrefsys", _tag("wkt", _text(crs.to_wkt())))
    )


def _branches(layers: list[QgisLayer], depth: int, shown: str) -> Iterable[str]:
    """`shown` is the subject of the map on top: outlines of any other map start switched off."""
    members: dict[tuple[str, str], list[QgisLayer]] = {}
    for layer in layers:
        key = (layer.groups[depth], "") if depth < len(layer.groups) else (layer.title, _id(layer))
        members.setdefault(key, []).append(layer)
    overlays = 0 if depth else sum(inner[0].is_overlay for inner in members.values())
    for index, ((name, file), inner) in enumerate(members.items()):
        on_slider = bool(file and depth and inner[0].period)
        is_on = index <= overlays or on_slider
        if file and inner[0].is_overlay and inner[0].vector and inner[0].subject:
            is_on = inner[0].subject == shown
        state = "Qt::Checked" if is_on else "Qt::Unchecked"
        common = {"name": name, "checked": state, "expanded": int(index == overlays)}
        if file:
            yield _tag("layer-tree-layer", id=_id(inner[0]), source=inner[0].source, **common)
        else:
            yield _tag("layer-tree-group", *_branches(inner, depth + 1, shown), **common)


def _id(layer: QgisLayer) -> str:
    return f"xuncert_layer_{layer.file}" + (f"_{layer.vector.column}" if layer.vector else "")


def _tag(tag: str, /, *children: str, **attrs: object) -> str:
    """Build an XML element. Attributes are escaped here, but children must already be XML."""
    pairs = "".join(f' {key}="{_text(value)}"' for key, value in attrs.items())
    return f"<{tag}{pairs}>{''.join(children)}</{tag}>"


def _text(value: object) -> str:
    return escape(_NOT_XML.sub(" ", str(value)), {'"': "&quot;"})
