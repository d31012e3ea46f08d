"""Read a figure as its viewer does."""

import itertools

import numpy as np
from matplotlib.text import Text


def panels(figure):
    return [ax for ax in figure.axes if ax.get_label() != "<colorbar>"]


def colour_at(ax, x, y, crs=None):
    """The colour that is printed at a place, as red, green and blue from 0 to 1."""
    ax.figure.canvas.draw()
    if crs is not None:
        x, y = ax.projection.transform_point(x, y, crs)
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())
    column, row = ax.transData.transform((x, y)).astype(int)
    return pixels[len(pixels) - 1 - row, column, :3] / 255


def printed(figure):
    """Each piece of text that is drawn, with its box."""
    found, draw = [], Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            found.append((text.get_text(), text.get_window_extent(renderer).frozen()))

    Text.draw = record
    try:
        figure.canvas.draw()
    finally:
        Text.draw = draw
    return found


def words(figure):
    return " ".join(" ".join(text.split()) for text, _ in printed(figure))


def collisions(figure):
    """Texts that print over each other, or off the page."""
    texts = [(text, box.padded(-1)) for text, box in printed(figure)]
    faults = [t for t, box in texts if figure.bbox.count_contains(box.corners()) < 4]
    return faults + [(a, b) for (a, p), (b, q) in itertools.combinations(texts, 2) if p.overlaps(q)]
