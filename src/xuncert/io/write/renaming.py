"""Rename a file together with what knows it by name: its sidecars, and the layer trees."""

import itertools
import os
import re
from pathlib import Path
from xml.sax.saxutils import escape

TREE = "layers.qlr"
RASTERS = (".tif", ".tiff")
_TREES = re.compile(r"((calibrate|forecast|mapping)_)?layers(\.kept-\d+)*\.qlr")
"""The names under which a layer tree is written or kept. Any other tree is the user's alone."""


def sidecars(path: Path) -> list[Path]:
    """Where GDAL looks for a file's statistics and overviews."""
    return [path.with_name(path.name + ending) for ending in (".aux.xml", ".ovr")]


def companions(path: Path) -> list[Path]:
    """The files that a GIS loads with this one, because of its name."""
    styles = [path.with_suffix(".qml")] if path.suffix.lower() in RASTERS else []
    return [*sidecars(path), *styles]


def free_name(path: Path) -> Path:
    """A name such as `scores.kept-1.csv` that is free, as are those of its companions."""
    names = (path.with_stem(f"{path.stem}.kept-{k}") for k in itertools.count(1))
    return next(name for name in names if not any(map(os.path.lexists, [name, *companions(name)])))


def trees_showing(path: Path) -> list[Path]:
    """The layer trees beside a file that load it."""
    trees = (each for each in path.parent.glob("*.qlr") if _TREES.fullmatch(each.name))
    return [tree for tree in trees if tree.is_file() and _source(path).search(tree.read_bytes())]


def rename(old: Path, new: Path) -> None:
    """Rename within a folder. The trees go first: if this is killed, they show no wrong map."""
    for tree in trees_showing(old):
        draft = tree.with_name(f".{tree.name}.part")
        draft.write_bytes(_source(old).sub(lambda found: found[1] + _xml(new), tree.read_bytes()))
        draft.replace(tree)
    for source, target in zip([*companions(old), old], [*companions(new), new], strict=True):
        if os.path.lexists(source):
            source.rename(target)


def _source(path: Path) -> re.Pattern[bytes]:
    """Matches the file as a layer's source. QGIS saves a relative or an absolute path."""
    folder = re.escape(os.fsencode(escape(path.absolute().parent.as_posix())))
    return re.compile(rb'([>"](?:\.|%b)/)%b(?=[<"|])' % (folder, re.escape(_xml(path))))


def _xml(path: Path) -> bytes:
    return os.fsencode(escape(path.name))
